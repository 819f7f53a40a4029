// The page is drawn from the events alone, so a reload draws the same page.
const log = document.querySelector("#log");
const state = document.querySelector("#state");
const problem = document.querySelector("#problem");
const form = document.querySelector("form");
const replies = new Map(); // By request.

const STUCK = "This needs a colleague. You can wait, or send a new message.";
const STATES = {
  RUNNING: "Working on it…",
  AWAITING_APPROVAL: "A colleague is reviewing this. You can still write.",
  AWAITING_INPUT: "Waiting for your answer.",
  BLOCKED: STUCK,
  ESCALATED: STUCK,
  FAILED: "That did not work. Please send it again.",
};

function bubble(who, text) {
  return log.appendChild(Object.assign(document.createElement("p"), { className: who, textContent: text }));
}

const show = {
  message({ text, files }) {
    const images = files.map(({ digest }) => Object.assign(new Image(), { src: `pictures/${digest}`, alt: "Your picture" }));
    bubble("customer", text).append(...images);
  },
  text({ request, text }) {
    if (!replies.has(request)) replies.set(request, bubble("agent", ""));
    replies.get(request).append(text);
  },
  response({ id, outcome }) {
    if (outcome !== "replied") replies.get(id)?.remove(); // It broke off, and is asked for again.
  },
  question: ({ text }) => bubble("agent", text),
  progress: ({ text }) => (state.textContent = `${text}…`),
  status: ({ status }) => (state.textContent = STATES[status] ?? ""),
};

new EventSource("events").onmessage = ({ data }) => {
  const event = JSON.parse(data);
  show[event.kind](event);
  log.scrollTop = log.scrollHeight;
};

let messageId = crypto.randomUUID(); // It stays the same until the message is sent or changed.
form.oninput = () => (messageId = crypto.randomUUID());
form.onsubmit = async (event) => {
  event.preventDefault();
  const body = new FormData(form);
  const sentId = messageId;
  body.set("message_id", sentId);
  const response = await fetch("messages", { method: "POST", body }).catch(() => null);
  const { detail } = (await response?.json().catch(() => null)) ?? {};
  problem.textContent = response?.ok ? "" : typeof detail === "string" ? detail : "That was not sent. Please try again.";
  if (response?.ok && messageId === sentId) {
    form.reset();
    messageId = crypto.randomUUID();
  }
};
