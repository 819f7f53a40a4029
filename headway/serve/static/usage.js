// "Usage": cost by day and by label, the budgets, and each model's circuit breaker.
import { get, poll } from "./api.js";
import { el, fill, reconcile } from "./dom.js";
import { badge, count, dollars, time } from "./format.js";

const DAYS = 30;
const MAX_ROWS = 200;
const BREAKERS = {
  closed: ["Healthy", "good"],
  open: ["Not in use", "bad"],
  half_open: ["Being tried again", "warn"],
};

export function showUsage(main, _, signal) {
  const [byDay, byGroup, budgets, providers] = [el("div"), el("div"), el("div"), el("div")];
  const grouping = el("select", { ariaLabel: "Group by", onchange: () => draw().catch(() => {}) });
  const panel = (title, content, control) =>
    el("section.card", {}, el("header.heading", {}, el("h2", {}, title), control), content);
  fill(
    main,
    el(
      "section.page",
      {},
      el(
        "header.heading",
        {},
        el("h1", {}, "Usage and providers"),
        el("span.quiet", {}, `The last ${DAYS} days, in UTC`),
      ),
      panel("By day", byDay),
      panel("By group", byGroup, grouping),
      panel("Budgets", budgets),
      panel("Providers", providers),
    ),
  );

  async function draw() {
    const choices = [
      ...(await get("api/labels")).map((name) => [`label:${name}`, `Label: ${name}`]),
      ["agent", "Agent"],
      ["model", "Model"],
    ];
    reconcile(
      grouping,
      choices.map(([value, text]) => ({ key: value, make: () => el("option", { value }, text) })),
    );
    const [days, groups, allBudgets, breakers] = await Promise.all([
      get(`api/usage?by=day&since=${DAYS - 1}`),
      get(`api/usage?by=${encodeURIComponent(grouping.value)}&since=${DAYS - 1}`),
      get(`api/budgets?limit=${MAX_ROWS}`),
      get("api/providers"),
    ]);
    const show = (parent, data, make) =>
      reconcile(parent, [{ key: "all", version: JSON.stringify(data), make: () => el("div", {}, make(data)) }]);
    show(byDay, days, dayChart);
    show(byGroup, groups, groupChart);
    show(budgets, allBudgets, budgetList);
    show(providers, breakers, breakerList);
  }
  poll(draw, 5000, signal);
}

const tokensOf = (row) => row.input_tokens + row.output_tokens + row.estimated_tokens;

/** A chart shows cost, unless no request has a known price. */
function measureFor(rows) {
  if (rows.some((row) => row.cost_usd)) return { sizeOf: (row) => row.cost_usd ?? 0, inWords: dollars };
  return { sizeOf: tokensOf, inWords: (tokens) => `${count(tokens)} tokens` };
}

function dayChart(rows) {
  if (!rows.length) return el("p.quiet", {}, "Nothing has been used.");
  const { sizeOf, inWords } = measureFor(rows);
  const largest = Math.max(...rows.map(sizeOf)) || 1;
  const days = Array.from({ length: DAYS }, (_, n) =>
    new Date(Date.now() - (DAYS - 1 - n) * 86400_000).toISOString().slice(0, 10),
  );
  const columns = days.map((day) => {
    const row = rows.find((each) => each.key === day);
    const text = `${day}: ${inWords(row ? sizeOf(row) : 0)}`;
    const column = el("i", { title: text, role: row ? "img" : null, ariaLabel: row ? text : null });
    column.style.height = `${row ? (100 * sizeOf(row)) / largest : 0}%`;
    return column;
  });
  const sum = (of) => rows.reduce((total, row) => total + of(row), 0);
  const unpriced = sum((row) => row.unpriced_requests);
  return [
    el(
      "p",
      {},
      el("strong.total", {}, inWords(sum(sizeOf))),
      ` in ${count(sum((row) => row.model_requests))} requests`,
      unpriced > 0 && el("span.quiet", {}, `, of which ${count(unpriced)} have no known price`),
    ),
    el("p.axis", {}, inWords(largest)),
    el("div.columns", {}, columns),
    el("p.axis", {}, el("span", {}, days[0]), el("span", {}, "today")),
  ];
}

function meter(name, share, text, tone = "active") {
  const filled = el(`i.${tone}`);
  filled.style.width = `${100 * Math.min(share, 1)}%`;
  return el("div.meter", {}, el("span.name", {}, name), el("span.track", {}, filled), el("span.amount", {}, text));
}

function groupChart(rows) {
  if (!rows.length) return el("p.quiet", {}, "Nothing has been used.");
  const { sizeOf, inWords } = measureFor(rows);
  const sorted = rows.toSorted((a, b) => sizeOf(b) - sizeOf(a));
  return [
    sorted
      .slice(0, MAX_ROWS)
      .map((row) => meter(row.key ?? "(no label)", sizeOf(row) / (sizeOf(sorted[0]) || 1), inWords(sizeOf(row)))),
    rows.length > MAX_ROWS && el("p.quiet", {}, `These are the largest ${MAX_ROWS} of ${count(rows.length)}.`),
  ];
}

function budgetList(budgets) {
  if (!budgets.length) return el("p.quiet", {}, "There is no budget. Make one with `headway budget`.");
  const of = (name, used, limit, text) =>
    meter(name, limit ? used / limit : 1, text, used >= limit ? "bad" : used > 0.8 * limit ? "warn" : "active");
  return [
    budgets.map(({ name, cost_usd, max_cost_usd, total_tokens, max_total_tokens }) => [
      max_cost_usd !== null && of(name, cost_usd, max_cost_usd, `${dollars(cost_usd)} of ${dollars(max_cost_usd)}`),
      max_total_tokens !== null &&
        of(name, total_tokens, max_total_tokens, `${count(total_tokens)} of ${count(max_total_tokens)} tokens`),
      max_cost_usd === null && max_total_tokens === null && meter(name, 0, `${dollars(cost_usd)}, with no limit`),
    ]),
    budgets.length === MAX_ROWS && el("p.quiet", {}, `These are the first ${MAX_ROWS}, by name.`),
  ];
}

function breakerList(breakers) {
  if (!breakers.length) return el("p.quiet", {}, "No model has failed lately.");
  return breakers.map(({ provider, model, state, last_error_class, retry_at }) =>
    el(
      "div.row",
      {},
      el("span.status", {}, badge(...BREAKERS[state])),
      el("span.grow", {}, `${provider}/${model}`),
      el(
        "span.quiet",
        {},
        last_error_class && `Last error: ${last_error_class}.`,
        state === "open" && [" Next try: ", time(retry_at)],
      ),
    ),
  );
}
