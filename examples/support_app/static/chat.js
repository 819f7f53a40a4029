// The page is drawn from the events alone, so a reload draws the same conversation.
const log = document.querySelector("#log");
const state = document.querySelector("#state");
const problem = document.querySelector("#problem");
const form = document.querySelector("form");
const replies = new Map(); // By request.
const unread = new Map(); // By message id: those that are sent, and that the agent has yet to take.

const STUCK = "This needs a colleague. You can wait, or send a new message.";
const STATES = {
  RUNNING: "Working on it…",
  AWAITING_APPROVAL: "A colleague is reviewing this. A new message takes it back from review.",
  AWAITING_INPUT: "Waiting for your answer.",
  BLOCKED: STUCK,
  ESCALATED: STUCK,
  FAILED: "That did not work. Please send it again.",
};

function bubble(who, text) {
  return log.appendChild(Object.assign(document.createElement("p"), { className: who, textContent: text }));
}

const show = {
  message({ text, files, message_id }) {
    unread.get(message_id)?.remove();
    unread.delete(message_id);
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

async function send(body) {
  for (let tries = 0; tries < 5; tries++) { // The message id makes it safe to send again.
    const response = await fetch("messages", { method: "POST", body }).catch(() => null);
    if (response?.ok) return "";
    if (response?.status < 500) {
      const { detail } = await response.json();
      return typeof detail === "string" ? detail : "That message cannot be sent.";
    }
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
  return "That was not sent. Please try again.";
}

let sending = Promise.resolve(); // One at a time, so that they keep their order.
form.onsubmit = (event) => {
  event.preventDefault();
  const body = new FormData(form);
  const id = crypto.randomUUID();
  body.set("message_id", id);
  const shown = bubble("customer unread", body.get("text"));
  unread.set(id, shown);
  log.scrollTop = log.scrollHeight;
  form.reset();
  sending = sending.then(async () => {
    problem.textContent = await send(body);
    if (problem.textContent) {
      shown.remove();
      form.text.value ||= body.get("text");
    }
  });
};
