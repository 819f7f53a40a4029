// The box in which a message is written. Its draft is in the browser's storage, so it outlasts a reload.
import { button, el, fill, setText } from "./dom.js";
import { count } from "./format.js";
import { attachmentOf } from "./outbox.js";

const MAX_CHARS = 100_000; // The server's limits.
const MAX_FILES = 20;
const MAX_FILE_BYTES = 20 << 20;
const FILE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"];

export class Composer {
  #files = [];
  #text = el("textarea", { ariaLabel: "Message", placeholder: "Write a message", rows: 1, dir: "auto" });
  #chips = el("div.chips");
  #problem = el("p.problem", { role: "alert" });
  #stop;
  #draftKey;

  constructor(draftKey, onSend, onStop) {
    this.#draftKey = draftKey;
    this.#text.value = localStorage.getItem(draftKey) ?? "";
    this.#text.oninput = () => this.#saveDraft();
    this.#text.onpaste = (event) => this.#attach(event.clipboardData.files);
    this.#text.onkeydown = (event) => {
      // On a phone, Enter is the only way to begin a new line.
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches)
        return;
      event.preventDefault();
      this.element.requestSubmit();
    };
    // Files are too large for the browser's storage, so the browser is asked to warn before they are lost.
    addEventListener("beforeunload", (event) => {
      if (this.#files.length && this.element.isConnected) event.preventDefault();
    });
    const picker = el("input", { type: "file", multiple: true, accept: FILE_TYPES.join(), hidden: true });
    picker.onchange = () => this.#attach(picker.files).then(() => (picker.value = ""));
    this.#stop = button("Stop", () =>
      onStop().then(
        () => this.focus(),
        (error) => this.complain(error.message),
      ),
    );
    this.#stop.hidden = true;
    const onsubmit = (event) => {
      event.preventDefault();
      this.#submit(onSend);
    };
    this.element = el(
      "form.composer",
      { onsubmit },
      this.#problem,
      this.#chips,
      el(
        "div.box",
        {},
        this.#text,
        picker,
        button("Attach", () => picker.click(), "subtle"),
        this.#stop,
        el("button.primary", {}, "Send"),
      ),
    );
  }

  set canStop(can) {
    this.#stop.hidden = !can;
  }

  /** Moves the draft, for a conversation that has just got its id or a new one. */
  set draftKey(key) {
    if (key === this.#draftKey) return;
    localStorage.removeItem(this.#draftKey);
    this.#draftKey = key;
    this.#saveDraft();
  }

  focus() {
    this.#text.focus();
  }

  complain(text) {
    setText(this.#problem, text);
  }

  takeBack(text) {
    this.#text.value = [text, this.#text.value].filter(Boolean).join("\n");
    this.#saveDraft();
    this.focus();
  }

  #submit(onSend) {
    const text = this.#text.value;
    const length = [...text].length;
    if (!text.trim() && !this.#files.length) return;
    if (length > MAX_CHARS)
      return this.complain(`That is ${count(length)} characters, and the limit is ${count(MAX_CHARS)}.`);
    onSend(
      text,
      this.#files.map(({ attachment }) => attachment),
    );
    this.#text.value = "";
    this.#files = [];
    this.#saveDraft();
    this.#drawFiles();
    this.complain("");
    this.focus();
  }

  async #attach(chosen) {
    for (const file of [...chosen]) {
      const bytes = this.#files.reduce((sum, { size }) => sum + size, file.size);
      if (!FILE_TYPES.includes(file.type)) return this.complain(`${file.name} is not a PNG, JPEG, GIF, WebP or PDF.`);
      if (bytes > MAX_FILE_BYTES || this.#files.length === MAX_FILES)
        return this.complain("A message can have 20 files, of 20 MiB together.");
      try {
        this.#files.push({ size: file.size, attachment: await attachmentOf(file) });
      } catch (error) {
        return this.complain(error.message);
      }
      this.complain("");
      this.#drawFiles();
    }
  }

  #drawFiles() {
    fill(
      this.#chips,
      this.#files.map((file) => {
        const remove = () => {
          this.#files = this.#files.filter((other) => other !== file);
          this.#drawFiles();
        };
        return Object.assign(button(`${file.attachment.name} ✕`, remove), {
          ariaLabel: `Remove ${file.attachment.name}`,
        });
      }),
    );
  }

  #saveDraft() {
    if (this.#text.value) localStorage.setItem(this.#draftKey, this.#text.value);
    else localStorage.removeItem(this.#draftKey);
  }
}
