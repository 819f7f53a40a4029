// Draws a conversation's history as rows for `reconcile`.
import { blob, conversationPath } from "./api.js";
import { DecisionForm, needsOf, stopDetails } from "./decisions.js";
import { button, el, keepDraft, onKey, reconcile, setText } from "./dom.js";
import { argumentList, asText, callSummary, hasEnded, isAtWork, time, turnLink, verdict } from "./format.js";
import { showMarkdown } from "./markdown.js";

const CALL_STATES = {
  open: ["In progress", "active"],
  awaiting_approval: ["Needs approval", "warn"],
  waiting: ["Waiting", "calm"],
  ok: ["Done", "good"],
  failed: ["Failed", "bad"],
  denied: ["Denied", "calm"],
};

/** `chat` has `me`, `mayWrite`, and the functions `rewind(message, text)` and `refresh()`. */
export function rowsOf(history, chat) {
  // A message ends a call's wait for the model, which gets a result that says so. For the reader, the call goes on.
  const stillWaiting = new Set(history.outstanding.map((call) => call.call_id));
  const asItStands = (call) => (stillWaiting.has(call.call_id) ? { ...call, state: "waiting", result: null } : call);
  const rows = history.turns.flatMap((turn) => {
    const said = turn.queued_message ? [turn.queued_message] : turn.items;
    const items = said.map((item) => (item.calls ? { ...item, calls: item.calls.map(asItStands) } : item));
    return [
      ...items.map((item, place) => rowOf(item, `${turn.turn_id} ${place}`, history.conversation_id, chat)),
      ...endingOf(
        turn,
        items.findLast((item) => item.kind === "user"),
        turn === history.turns.at(-1),
        chat,
      ),
    ];
  });
  const waitingTurns = history.turns.filter((turn) => turn.status === "WAITING").map((turn) => turn.turn_id);
  for (const { call_id, turn_id, reason, until } of history.outstanding) {
    const make = () => el("p.note", {}, `Still waiting for ${reason}, at the latest `, time(until));
    if (!waitingTurns.includes(turn_id)) rows.push({ key: `outstanding ${call_id}`, make });
  }
  return rows;
}

function rowOf(item, key, conversationId, chat) {
  switch (item.kind) {
    case "user":
      return { key, version: item.text, make: () => userMessage(item, conversationId, chat) };
    case "assistant":
      return {
        key: item.message_id,
        make: emptyReply,
        update: (element) => updateReply(element, item, conversationId),
      };
    case "guidance":
      return { key, make: () => el("p.note", {}, `Guidance: ${item.text}`) };
    default:
      return {
        key,
        make: () =>
          el(
            "details.call",
            {},
            el("summary", {}, el("code", {}, item.tool), " has its result"),
            el("pre", {}, item.text),
          ),
      };
  }
}

function userMessage(message, conversationId, chat) {
  const bubble = el(
    "div.bubble",
    { dir: "auto" },
    message.text,
    message.files.map((file) => fileOf(file, conversationId)),
  );
  const edit = chat.mayWrite && message.message_id && button("Edit", beginEditing, "subtle");
  const row = el("article.user", { ariaLabel: "You" }, bubble, edit);

  function beginEditing() {
    const text = el("textarea", { value: message.text, ariaLabel: "Edited message" });
    const problem = el("p.problem", { role: "alert" });
    const eraseDraft = keepDraft(text, `${conversationId} ${message.message_id}`);
    const leave = () => {
      eraseDraft();
      row.replaceChildren(bubble, edit);
      edit.focus();
    };
    const save = button(
      "Save and send",
      async () => {
        save.disabled = true;
        await chat.rewind(message, text.value).then(leave, (error) => setText(problem, error.message));
        save.disabled = false;
      },
      "primary",
    );
    onKey(text, "Escape", leave);
    row.replaceChildren(el("div.editing", {}, text, problem, el("div.actions", {}, save, button("Discard", leave))));
    text.focus();
  }
  return row;
}

function emptyReply() {
  return el(
    "article.agent",
    { ariaLabel: "Agent" },
    el("details.reasoning", {}, el("summary", {}, "Reasoning"), el("p.plain")),
    el("div.markdown", { dir: "auto" }),
    el("p.quiet.cut", {}, "Stopped here."),
    el("div.calls"),
  );
}

function updateReply(element, reply, conversationId) {
  const [reasoning, text, cut, calls] = element.children;
  reasoning.hidden = !reply.reasoning;
  setText(reasoning.lastChild, reply.reasoning);
  showMarkdown(text, reply.text, reply.state === "streaming");
  cut.hidden = reply.state !== "cut_short";
  element.ariaBusy = reply.state === "streaming";
  reconcile(
    calls,
    reply.calls.map((call) => ({ key: call.call_id, version: call.state, make: () => callOf(call, conversationId) })),
  );
}

function callOf(call, conversationId) {
  const question = call.tool === "ask_user" && call.arguments.question;
  if (question) return el("p.plain", { hidden: call.state === "open" }, asText(question)); // An open one has its form.
  return el(
    "div",
    {},
    el(
      "details.call",
      {},
      callSummary(call, CALL_STATES[call.state]),
      argumentList(call.arguments),
      call.decision && verdict(call.decision),
      call.result && el("pre", {}, call.result),
    ),
    call.files.map((file) => fileOf(file, conversationId)),
  );
}

/** The bytes are fetched here, since an `img` could not send the token. */
export function fileOf(file, conversationId) {
  const link = el("a.file", { download: file.name }, file.name);
  blob(`${conversationPath(conversationId)}/files/${file.digest}`).then(
    (bytes) => {
      link.href = URL.createObjectURL(bytes);
      if (file.media_type.startsWith("image/")) link.replaceChildren(el("img", { src: link.href, alt: file.name }));
    },
    () => link.append(" (not loaded)"),
  );
  return link;
}

function endingOf(turn, message, isLast, chat) {
  const rows = needsOf(turn).map((need) => ({
    key: need.key,
    make: () =>
      need.question && chat.mayWrite
        ? el("article.agent.plain", { ariaLabel: "Agent" }, need.question) // The next message answers it.
        : el("div.card", {}, new DecisionForm(chat.me, turn, need, chat.refresh).element),
  }));
  const version = JSON.stringify([turn.status, turn.waiting, isLast]);
  rows.push({
    key: `end ${turn.turn_id}`,
    version,
    make: () => el("div.ending", {}, standing(turn), footer(turn, message, isLast, chat)),
  });
  return rows;
}

function standing(turn) {
  const { waiting, output, stop } = turn;
  if (turn.status === "WAITING")
    return el(
      "p.note",
      {},
      `Waiting for ${waiting.reason}, at the latest `,
      time(waiting.until),
      ". You can still write.",
    );
  if (isAtWork(turn))
    return el(
      "p.note.working",
      { role: "status" },
      waiting ? `Waiting: ${waiting.reason}` : turn.status === "QUEUED" ? "Queued" : "Working",
    );
  if (turn.status === "FAILED") return el("div.card", {}, el("p", {}, "This turn failed."), stop && stopDetails(stop));
  if (turn.status === "CANCELLED" && turn.items.at(-1)?.state !== "cut_short")
    return el("p.note", {}, "This turn was cancelled.");
  return output !== null && typeof output !== "string" && el("pre", {}, asText(output));
}

function footer(turn, message, isLast, chat) {
  if (!(hasEnded(turn) || turn.stop)) return null;
  const problem = el("span.problem", { role: "alert" });
  const regenerate = button(
    "Regenerate",
    async () => {
      regenerate.disabled = true;
      await chat.rewind(message).catch((error) => setText(problem, error.message));
      regenerate.disabled = false;
    },
    "subtle",
  );
  return el(
    "div.footer",
    {},
    isLast && chat.mayWrite && message?.message_id && regenerate,
    chat.me.operator && el("a.subtle", { href: turnLink(turn.turn_id) }, "Timeline"),
    problem,
  );
}
