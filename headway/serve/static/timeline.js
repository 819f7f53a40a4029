// "A turn": its steps and sub-agents in order, how large each request was, what repeated, and the cost.
import { get, poll, turnPath } from "./api.js";
import { DecisionForm, needsOf, stopDetails } from "./decisions.js";
import { el, fill, reconcile } from "./dom.js";
import {
  argumentList,
  asText,
  badge,
  callSummary,
  chatLink,
  count,
  dollars,
  hasEnded,
  statusBadge,
  time,
  turnLink,
  verdict,
} from "./format.js";
import { showMarkdown } from "./markdown.js";

const PARTS = {
  instruction_tokens: "Instructions and tools",
  history_tokens: "History",
  tool_result_tokens: "Tool results",
};
const OUTCOMES = {
  ok: ["Done", "good"],
  failed: ["Failed", "bad"],
  reused: ["Repeat, reused", "warn"],
  refused: ["Repeat, refused", "warn"],
  open: ["Open", "active"],
};

export function showTimeline(main, { me }, signal, turnId) {
  const page = el("section.page");
  let isFinal = false;
  fill(main, page);

  async function draw() {
    if (isFinal) return;
    try {
      const account = await get(`${turnPath(turnId)}/account`);
      isFinal = hasEnded(account);
      reconcile(page, sectionsOf(account, me));
    } catch (error) {
      if (error.isPassing !== false) throw error;
      isFinal = true;
      fill(page, el("p.empty", {}, error.message));
    }
  }
  poll(draw, 2000, signal);
}

const section = (key, data, make) => ({ key, version: JSON.stringify(data), make });

function sectionsOf(account, me) {
  const { status, usage, subagent_usage, repeated, growth, output } = account;
  return [
    section("heading", [status, account.message], () => headingOf(account, me)),
    section("figures", [usage, subagent_usage], () => figuresOf(account)),
    ...needsOf(account).map((need) =>
      section(need.key, null, () => el("div.card", {}, new DecisionForm(me, account, need).element)),
    ),
    section("standing", [status, account.waiting, output], () => standingOf(account)),
    section("repeats", [repeated, growth], () => repeatsOf(account)),
    section("legend", null, () =>
      el(
        "header.heading",
        {},
        el("h2", {}, "Steps"),
        el(
          "p.legend",
          {},
          Object.entries(PARTS).map(([part, name]) => el("span", {}, el(`i.${part}`), name)),
        ),
      ),
    ),
    { key: "steps", make: () => el("ol.timeline"), update: (list) => reconcile(list, stepsOf(account)) },
  ];
}

function headingOf(account, me) {
  const inTemporal = me.workflows_url && `${me.workflows_url}/${encodeURIComponent(account.turn_id)}`;
  return el(
    "div",
    {},
    el(
      "header.heading",
      {},
      el("h1", {}, account.agent, account.owner && ` for ${account.owner}`, " ", statusBadge(account.status)),
      el(
        "span.links",
        {},
        el("a", { href: chatLink(account.conversation_id) }, "Conversation"),
        inTemporal && el("a", { href: inTemporal, target: "_blank", rel: "noopener" }, "Temporal UI"),
      ),
    ),
    el("p.quiet", {}, el("code", {}, account.turn_id), account.started_at && [" began ", time(account.started_at)]),
    account.message && el("blockquote", {}, account.message),
  );
}

function figuresOf({ usage, subagent_usage: below }) {
  const both = (name) => (usage[name] === null || below[name] === null ? null : usage[name] + below[name]);
  const figures = {
    Cost: dollars(both("cost_usd")),
    Requests: count(both("model_requests")),
    "Tool calls": count(both("tool_calls")),
    "Tokens in": count(both("input_tokens")),
    "Tokens out": count(both("output_tokens")),
  };
  return el(
    "dl.figures",
    {},
    Object.entries(figures).map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))),
  );
}

function standingOf(account) {
  const { waiting, stop, output } = account;
  return el(
    "div",
    {},
    waiting &&
      el("p.note", {}, `Waiting for ${waiting.reason}`, waiting.until && [", at the latest ", time(waiting.until)]),
    stop && hasEnded(account) && el("div.card", {}, stopDetails(stop)),
    output !== null && [el("h2", {}, "Answer"), answerOf(output)],
  );
}

function answerOf(output) {
  if (typeof output !== "string") return el("pre", {}, asText(output));
  const element = el("div.markdown");
  showMarkdown(element, output, false);
  return element;
}

function repeatsOf({ repeated, growth }) {
  const findings = [...repeated.map((each) => each.detail), growth.cause !== "none" && growth.detail].filter(Boolean);
  return el(
    "div",
    {},
    el("h2", {}, "Repeats and growth"),
    findings.length
      ? el(
          "ul",
          {},
          findings.map((text) => el("li", {}, text)),
        )
      : el("p.quiet", {}, "Nothing."),
  );
}

const sizeOf = (request) =>
  request.input_tokens ?? Object.keys(PARTS).reduce((sum, part) => sum + (request[part] ?? 0), 0);

function stepsOf(account) {
  const largest = Math.max(1, ...account.requests.map(sizeOf));
  const numbers = new Set([...account.requests, ...account.calls].map((each) => each.step));
  return [...numbers]
    .sort((a, b) => a - b)
    .map((step) => {
      const notes = [
        ...account.guidance.map((each) => [each.before_step, `Guidance: ${each.text}`]),
        ...account.compactions.map((each) => [each.before_step, `The earlier context was ${each.how}.`]),
        ...(account.outcomes ?? []).map((each) => [each.before_step, `${each.tool} has its result: ${each.result}`]),
      ].filter(([before]) => before === step);
      const rows = [
        ...notes.map(([, text], place) => section(`note ${place}`, text, () => el("p.note", {}, text))),
        ...account.requests
          .filter((each) => each.step === step)
          .map((each) => section(each.id, [each, largest], () => requestOf(each, largest))),
        ...account.calls
          .filter((each) => each.step === step)
          .map((call) => {
            const decision = account.decisions.find((each) => each.call_id === call.id);
            const child = account.subagents.find((each) => each.turn_id === call.child_id);
            return section(call.id, [call, decision, child?.revision], () => callOf(call, decision, child));
          }),
      ];
      return {
        key: step,
        make: () => el("li", {}, el("span.step", {}, step), el("div")),
        update: (item) => reconcile(item.lastChild, rows),
      };
    });
}

function requestOf(request, largest) {
  const bar = el(
    "span.bar",
    { role: "img", ariaLabel: `${count(sizeOf(request))} tokens` },
    Object.entries(PARTS).map(([part, name]) => {
      const piece = el(`i.${part}`, { title: `${name}: ${count(request[part])} tokens` });
      piece.style.flexGrow = request[part] ?? 0;
      return piece;
    }),
  );
  bar.style.width = `${(100 * sizeOf(request)) / largest}%`;
  const isReplied = request.outcome === "replied";
  const facts = [
    `${count(sizeOf(request))} tokens`,
    request.seconds !== null && `${request.seconds.toFixed(1)} s`,
    isReplied && dollars(request.cost_usd),
  ];
  return el(
    "div.request",
    {},
    el(
      "p",
      {},
      `${request.provider}/${request.model} `,
      !isReplied && badge(request.error_class ?? request.outcome, "bad"),
      " ",
      el("span.quiet", {}, facts.filter(Boolean).join(" · ")),
    ),
    isReplied && bar,
    request.error && el("p.quiet", {}, request.error),
    request.cache_lost && el("p.quiet", {}, `The prompt cache was lost: ${request.cache_lost}`),
  );
}

function callOf(call, decision, child) {
  return el(
    "div",
    {},
    el(
      "details.call",
      {},
      callSummary(call, OUTCOMES[call.outcome]),
      argumentList(call.arguments),
      call.result && el("pre", {}, call.result),
    ),
    decision && verdict(decision),
    child && subagentOf(child),
  );
}

/** A sub-agent's own steps are loaded when its fold is opened. */
function subagentOf(child) {
  const steps = el("ol.timeline");
  const ontoggle = async () => {
    try {
      reconcile(steps, stepsOf(await get(`${turnPath(child.turn_id)}/account`)));
    } catch (error) {
      fill(steps, el("li.problem", {}, error.message));
    }
  };
  return el(
    "details.subagent",
    { ontoggle },
    el(
      "summary",
      {},
      `Sub-agent ${child.agent} `,
      statusBadge(child.status),
      el("span.quiet", {}, ` ${count(child.usage.steps)} steps · ${dollars(child.usage.cost_usd)}`),
    ),
    steps,
    el("a", { href: turnLink(child.turn_id) }, "Open this sub-agent's turn"),
  );
}
