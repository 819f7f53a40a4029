// Runs the JavaScript that a test sends, one JSON text to a line, with the real clients at hand.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import * as ai7 from "ai";
import * as ai6 from "ai6";

const [base] = process.argv.slice(2);

/** What `useChat` makes, with plain state in place of React's. */
globalThis.openChat = async ({ id = "chat", user = "ann", version = 7, onToolCall } = {}) => {
  const ai = version === 6 ? ai6 : ai7;
  const api = `${base}/agents/default/ai-sdk`;
  const headers = { authorization: `Bearer ${user}`, ...(version === 6 && { "x-ai-sdk-version": "6" }) };
  const stored = async () => (await fetch(`${api}/${id}/messages`, { headers })).json();
  const state = {
    status: "ready",
    messages: await stored(),
    pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (place, message) => (state.messages = state.messages.with(place, structuredClone(message))),
    snapshot: (thing) => structuredClone(thing),
  };
  if (state.messages.length) await ai.validateUIMessages({ messages: state.messages });
  const requests = [];
  const recording = (url, options) => requests.push(options.body) && fetch(url, options);
  const chat = new (class extends ai.AbstractChat {})({
    id,
    state,
    onToolCall,
    transport: new ai.DefaultChatTransport({ api, headers, fetch: recording }),
    sendAutomaticallyWhen: (given) =>
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(given) ||
      ai.lastAssistantMessageIsCompleteWithToolCalls(given),
  });
  const cancel = () => fetch(`${api}/${id}/cancel`, { method: "POST", headers });
  return Object.assign(chat, { stored, requests, cancel });
};

globalThis.openAgent = ({ threadId = "thread", user = "ann", initialMessages } = {}) => {
  const url = `${base}/agents/default/ag-ui`;
  const agent = new HttpAgent({ url, threadId, initialMessages, headers: { authorization: `Bearer ${user}` } });
  agent.go = async (parameters) => {
    const events = [];
    await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
    return { events, last: events.at(-1), messages: agent.messages };
  };
  return agent;
};

globalThis.until = async (condition) => {
  for (let tries = 0; !condition(); tries++) {
    if (tries > 3000) throw new Error(`this never came true: ${condition}`);
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
};

process.on("unhandledRejection", console.error); // A run may break before the test awaits it.
console.log = console.warn = console.error; // Standard output is for the answers.
for await (const line of createInterface({ input: process.stdin })) {
  const run = new (async () => {}).constructor(JSON.parse(line));
  const answer = await run().then(
    (value) => ({ value }),
    (error) => ({ error: error.stack }),
  );
  process.stdout.write(`${JSON.stringify(answer)}\n`);
}
