// "Needs you": every turn that awaits a person. A card stays where it is until the reader clears it.
import { conversationPath, get, poll, turnPath } from "./api.js";
import { DecisionForm, needsOf } from "./decisions.js";
import { button, el, fill } from "./dom.js";
import { STATUSES, asText, chatLink, hasEnded, statusBadge, time, turnLink } from "./format.js";

export const INBOX_LIMIT = 200;

export function showInbox(main, { me, inbox }, signal) {
  const cards = new Map(); // By the key of their need.
  const list = el("ol.cards");
  const empty = el("p.empty", { hidden: true }, "Nothing needs you. New requests appear here as they come.");
  const clear = button("Clear decided", clearDecided);
  fill(main, el("section.page", {}, el("header.heading", {}, el("h1", {}, "Needs you"), clear), empty, list));

  function draw() {
    const open = new Set();
    for (const turn of inbox.turns ?? []) {
      for (const need of needsOf(turn)) {
        open.add(need.key);
        if (cards.has(need.key)) continue;
        cards.set(need.key, new Card(me, turn, need, draw));
        list.append(cards.get(need.key).element);
      }
    }
    for (const [key, card] of cards) if (!open.has(key)) card.form.close();
    empty.hidden = cards.size > 0 || !inbox.turns;
    clear.disabled = ![...cards.values()].some((card) => card.form.isDecided);
    for (const card of cards.values()) card.element.classList.toggle("decided", card.form.isDecided);
  }

  function clearDecided() {
    for (const [key, card] of cards) {
      if (!card.form.isDecided) continue;
      card.element.remove();
      cards.delete(key);
    }
    main.focus();
    draw();
  }

  async function followOutcomes() {
    for (const card of cards.values()) if (card.form.isDecided && !card.isSettled) await card.followOutcome();
  }

  inbox.addEventListener("change", draw, { signal });
  draw();
  poll(followOutcomes, 700, signal);
}

class Card {
  isSettled = false;

  constructor(me, turn, need, onDecided) {
    this.form = new DecisionForm(me, turn, need, onDecided);
    const labels = Object.entries(turn.labels).map(([name, value]) => el("span.label", {}, `${name}: ${value}`));
    this.element = el(
      "li.card",
      {},
      el(
        "header",
        {},
        statusBadge(turn.status),
        el("h2", {}, turn.agent, turn.owner && ` for ${turn.owner}`),
        el("span.quiet", {}, time(turn.since)),
        labels,
        el(
          "span.links",
          {},
          el("a", { href: chatLink(turn.conversation_id) }, "Conversation"),
          me.operator && el("a", { href: turnLink(turn.turn_id) }, "Timeline"),
        ),
      ),
      turn.message && el("blockquote", {}, turn.message),
      this.form.element,
    );
  }

  async followOutcome() {
    const { turn: seen, need, said } = this.form;
    let turn;
    try {
      const history = await get(`${conversationPath(seen.conversation_id)}/messages?limit=10`);
      turn = history.turns.find((each) => each.turn_id === seen.turn_id) ?? (await get(turnPath(seen.turn_id)));
    } catch (error) {
      if (error.isPassing) throw error;
      this.isSettled = true;
      return this.form.show("Its conversation has been deleted.");
    }
    if (needsOf(turn).some(({ key }) => key === need.key)) return; // No worker has acted on the decision yet.
    const calls = (turn.items ?? []).flatMap((item) => item.calls ?? []);
    const call = need.call && calls.find((each) => each.call_id === need.call.id.split("-")[0]);
    const [text, tone, isFinal] = (call && outcomeOfCall(call)) || outcomeOfTurn(turn, said);
    this.form.show(text, tone);
    this.isSettled = isFinal;
  }
}

function outcomeOfCall({ decision, state, result }) {
  if (!decision) return null;
  const by = decision.by ? ` by ${decision.by}` : "";
  if (!decision.approved) return [`Denied${by}.`, "", true];
  if (state === "ok") return [`Approved${by}, and done: ${result}`, "good", true];
  if (state === "failed") return [`Approved${by}, but it did not succeed: ${result}`, "bad", true];
  return null;
}

function outcomeOfTurn(turn, said) {
  const lead = said || "This was settled elsewhere.";
  if (turn.status === "COMPLETED") return [`${lead} The agent answered: ${asText(turn.output)}`, "good", true];
  if (turn.status === "CANCELLED" && said === "Cancelled.") return [said, "", true];
  if (hasEnded(turn))
    return [
      `${lead} The turn ended as ${STATUSES[turn.status][0].toLowerCase()}. ${turn.stop?.reason ?? ""}`,
      "",
      true,
    ];
  if (turn.stop) return [`${lead} The turn has stopped, and has a new card below: ${turn.stop.reason}`, "bad", true];
  if (needsOf(turn).length) return [`${lead} The turn needs something more, and has a new card below.`, "", true];
  return [`${lead} The agent is ${turn.status === "WAITING" ? "waiting" : "at work"}…`, "", false];
}
