// Holds each message from the moment that it is typed until the conversation's history shows it.
//
// The messages are in the browser's storage, so they outlast a reload and a lost connection. Each has its own id, so any
// tab may send any of them, any number of times. They go one at a time, to keep their order.
import { Problem, pause, post } from "./api.js";

const RETRY_MILLISECONDS = 2000;
const KEPT_MILLISECONDS = 24 * 3600 * 1000; // For one that was sent, in a conversation that no tab has opened since.

export function newId() {
  return [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Reads a chosen file into the form that the API takes. */
export function attachmentOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () =>
      resolve({ name: file.name.slice(0, 255), media_type: file.type, data: reader.result.split(",")[1] });
    reader.onerror = () => reject(new Problem(`${file.name} cannot be read.`, 400));
    reader.readAsDataURL(file);
  });
}

/** It fires "change" whenever its messages do, and "sent" when the server has taken one. */
export class Outbox extends EventTarget {
  #prefix;
  #files = new Map(); // By message id: the files that are too large for the browser's storage.
  #isSending = false;

  constructor(userId) {
    super();
    this.#prefix = `headway outbox ${JSON.stringify(userId)} `;
    addEventListener("storage", ({ key }) => key?.startsWith(this.#prefix) && this.#changed());
    for (const entry of this.#all()) if (entry.isSent && Date.now() - entry.at > KEPT_MILLISECONDS) this.remove(entry);
    this.#sendAll();
  }

  /** Each has its `body`, whether it `isSent`, and the `problem` for which the server has refused it, if any. */
  of(...conversationIds) {
    return this.#all().filter((entry) => conversationIds.includes(entry.body.conversation_id));
  }

  add({ files = [], ...fields }) {
    const at = Math.max(Date.now(), ...this.#all().map((entry) => entry.at + 1));
    const entry = { at, body: { ...fields, files, message_id: newId(), if_busy: "steer" } };
    try {
      this.#save(entry);
    } catch {
      this.#files.set(entry.body.message_id, files);
      this.#save({ at, body: { ...entry.body, files: [] }, lacksFiles: true });
    }
    this.#sendAll();
  }

  remove(entry) {
    localStorage.removeItem(this.#prefix + entry.body.message_id);
    this.#files.delete(entry.body.message_id);
    this.#changed();
  }

  /** Lets go of the messages that a history shows. */
  settle(history) {
    const said = history.turns.flatMap((turn) => [...turn.items, turn.queued_message]);
    const ended = history.turns.filter((turn) => turn.ended_at);
    const shown = new Set(said.map((item) => item?.message_id));
    for (const entry of this.#all()) {
      if (shown.has(entry.body.message_id)) this.remove(entry);
      else if (!entry.problem && ended.some((turn) => turn.message_id === entry.body.message_id)) {
        this.#save({ ...entry, problem: "The agent could not take this message." });
      }
    }
  }

  #all() {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(this.#prefix));
    return keys
      .map((key) => JSON.parse(localStorage.getItem(key)))
      .filter(Boolean)
      .sort((a, b) => a.at - b.at);
  }

  #save(entry) {
    localStorage.setItem(this.#prefix + entry.body.message_id, JSON.stringify(entry));
    this.#changed();
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }

  async #sendAll() {
    if (this.#isSending) return;
    this.#isSending = true;
    for (let entry; (entry = this.#all().find((each) => !each.isSent && !each.problem));) await this.#send(entry);
    this.#isSending = false;
  }

  async #send(entry) {
    const id = entry.body.message_id;
    const files = entry.lacksFiles ? this.#files.get(id) : entry.body.files;
    let outcome = { isSent: true, body: { ...entry.body, files: [] } };
    try {
      if (!files) throw new Problem("Its files were too large to keep through a reload. Attach them again.", 400);
      await post("api/turns", { ...entry.body, files });
    } catch (error) {
      if (error.isPassing) return pause(RETRY_MILLISECONDS);
      outcome = { problem: error.message };
    }
    if (localStorage.getItem(this.#prefix + id)) this.#save({ ...entry, ...outcome }); // The history may have been first.
    if (outcome.isSent) this.dispatchEvent(new Event("sent"));
  }
}
