// The forms with which a person approves a call, answers a question, or deals with a stop.
import { parse, post, turnPath } from "./api.js";
import { button, el, fill, keepDraft, onKey } from "./dom.js";
import { argumentList, hasEnded, visible } from "./format.js";

const SECOND_CLICK_MILLISECONDS = 2500;
let lastDecisionAt = -Infinity;

/** What a turn needs of a person. Each need's `key` changes when the thing to decide does. */
export function needsOf(turn) {
  const needs = turn.pending.map((call) => ({ key: `${turn.turn_id} ${call.id}`, call }));
  if (turn.question_id) needs.push({ key: `${turn.turn_id} ${turn.question_id}`, question: turn.question });
  if (turn.stop && !hasEnded(turn)) needs.push({ key: `${turn.turn_id} stop ${turn.revision}`, stop: turn.stop });
  return needs;
}

/** The form keeps its size once it is decided, so that nothing else slides under the pointer. */
export class DecisionForm {
  #fields = el("fieldset");
  #outcome = el("p.outcome", { role: "status", tabIndex: -1 });
  element = el("form.decision", { onsubmit: (event) => event.preventDefault() }, this.#fields, this.#outcome);
  #draftErasers;
  isDecided = false;
  said = ""; // What this person did, if it took effect.

  constructor(me, turn, need, onDecided = () => {}) {
    Object.assign(this, { me, turn, need, onDecided });
    if (need.call) fill(this.#fields, this.#approval(need.call));
    else if (need.stop) fill(this.#fields, this.#stop(need.stop));
    else fill(this.#fields, this.#question(need.question));
    this.#draftErasers = [...this.#fields.querySelectorAll("input, textarea")].map((field, place) =>
      keepDraft(field, `${me.id} ${need.key} ${place}`),
    );
    // In a chat, the turn's next request appears where the last one was. A second click must not decide it unread.
    const wait = lastDecisionAt + SECOND_CLICK_MILLISECONDS - Date.now();
    if (wait > 0) {
      this.#fields.disabled = true;
      setTimeout(() => (this.#fields.disabled = this.isDecided), wait);
    }
  }

  show(text, tone = "") {
    this.#outcome.className = `outcome ${tone}`;
    if (this.#outcome.textContent !== text) this.#outcome.textContent = text;
  }

  close() {
    for (const erase of this.#draftErasers) erase();
    this.isDecided = true;
    this.#fields.disabled = true;
  }

  #approval(call) {
    const shown = argumentList(call.arguments);
    const asJson = visible(JSON.stringify(call.arguments, null, 2));
    const editor = el("textarea.code", {
      value: asJson,
      ariaLabel: "Arguments, as JSON",
      hidden: true,
      spellcheck: false,
    });
    const reason = el("input", { ariaLabel: "Reason", placeholder: "Reason (optional)" });
    const edit = button("Edit", () => {
      shown.hidden = editor.hidden;
      editor.hidden = !editor.hidden;
      edit.textContent = editor.hidden ? "Edit" : "Undo edit";
      if (!editor.hidden) editor.focus();
    });
    const decision = () => ({ call_id: call.id, reason: reason.value || null });
    const approve = () => {
      let edited = null;
      try {
        if (!editor.hidden && editor.value !== asJson) edited = parse(editor.value);
        if (edited !== null && edited.constructor !== Object) throw new Error("they must be an object");
      } catch (error) {
        return this.show(`The arguments are not usable JSON: ${error.message}`, "bad");
      }
      return this.#send("approve", { ...decision(), arguments: edited }, "Approved.");
    };
    return [
      el("p", {}, "It wants to call ", el("code.tool", {}, call.tool), "."),
      call.reason && el("p.why", {}, call.reason),
      shown,
      editor,
      !this.me.may_approve && el("p.quiet", {}, "An operator has to approve this."),
      el(
        "div.actions",
        {},
        this.me.may_approve && [button("Approve", approve, "primary"), edit],
        button("Deny", () => this.#send("deny", decision(), "Denied.")),
        reason,
        this.#cancelButton(),
      ),
    ];
  }

  #question(question) {
    const text = el("input", { ariaLabel: "Answer", placeholder: "Your answer" });
    const answer = () =>
      text.value.trim()
        ? this.#send("answer", { text: text.value, question_id: this.turn.question_id }, "Answered.")
        : this.show("Write your answer first.", "bad");
    onKey(text, "Enter", answer);
    return [
      el("p.question", {}, question),
      el("div.actions", {}, text, button("Answer", answer, "primary"), this.#cancelButton()),
    ];
  }

  #stop(stop) {
    const guidance = el("input", { ariaLabel: "Guidance", placeholder: "Guidance for the agent (optional)" });
    const model = el("input", { placeholder: "provider/model" });
    const limits = el("input", { placeholder: "max_steps=100" });
    const resume = () => {
      const pairs = limits.value
        .split(/[\s,]+/)
        .filter(Boolean)
        .map((pair) => pair.split("="));
      if (pairs.some(([, value]) => !value || !Number.isFinite(Number(value)))) {
        return this.show("Write each limit as NAME=N, such as max_steps=100.", "bad");
      }
      return this.#send(
        "resume",
        {
          revision: this.turn.revision,
          guidance: guidance.value || null,
          model: model.value.trim() || null,
          limits: pairs.length ? Object.fromEntries(pairs.map(([name, value]) => [name, Number(value)])) : null,
        },
        "Resumed.",
      );
    };
    onKey(guidance, "Enter", resume);
    return [
      stopDetails(stop),
      this.me.operator &&
        el(
          "details.more",
          { open: stop.code === "LIMIT_REACHED" },
          el("summary", {}, "Resume with another model or new limits"),
          el("div.actions", {}, el("label", {}, "Model", model), el("label", {}, "Limits", limits)),
        ),
      el("div.actions", {}, guidance, button("Resume", resume, "primary"), this.#cancelButton()),
    ];
  }

  #cancelButton() {
    const cancel = () => {
      if (!confirm("Cancel this turn? It cannot be resumed afterwards.")) return;
      this.#send("cancel", { reason: `cancelled by ${this.me.id}` }, "Cancelled.");
    };
    return button("Cancel turn", cancel, "danger");
  }

  async #send(signal, payload, said) {
    const pressed = document.activeElement;
    lastDecisionAt = Date.now();
    this.#fields.disabled = true;
    this.show("Sending…");
    this.#outcome.focus({ preventScroll: true }); // A disabled button would drop the keyboard's place in the page.
    try {
      const { took_effect } = await post(`${turnPath(this.turn.turn_id)}/${signal}`, payload);
      lastDecisionAt = Date.now();
      this.close();
      this.said = took_effect ? said : "";
      this.show(this.said || "That came too late, and changed nothing.");
      this.onDecided();
    } catch (error) {
      this.#fields.disabled = this.isDecided;
      this.show(
        error.status
          ? `That was not done. ${error.message}`
          : "The server did not answer, so that may not have been done. It is safe to try again.",
        "bad",
      );
      pressed?.focus();
    }
  }
}

export function stopDetails(stop) {
  return el(
    "div.stop",
    {},
    el("p.why", {}, el("code", {}, stop.code), " ", stop.reason),
    stop.evidence.length > 0 &&
      el(
        "ul.evidence",
        {},
        stop.evidence.map((line) => el("li", {}, line)),
      ),
  );
}
