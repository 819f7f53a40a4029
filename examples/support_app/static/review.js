const forms = new Map(); // By call. One that is shown is left alone, since a reviewer may be typing in it.

function formFor({ turn_id, id, arguments: asked }) {
  const form = document.querySelector("template").content.firstElementChild.cloneNode(true);
  form.querySelector("strong").textContent = `Order ${asked.number}`;
  form.amount.value = asked.amount;
  form.onsubmit = async (event) => {
    event.preventDefault();
    const amount = form.amount.valueAsNumber;
    const approve = event.submitter.value === "approve";
    const body = JSON.stringify({ turn_id, call_id: id, approve, arguments: amount === asked.amount ? null : { ...asked, amount } });
    const response = await fetch("decisions", { method: "POST", body, headers: { "content-type": "application/json" } });
    document.querySelector("#problem").textContent = response.ok ? "" : (await response.json()).detail;
  };
  return document.querySelector("main").appendChild(form);
}

async function refresh() {
  const { calls, budget } = await (await fetch("pending")).json();
  for (const call of calls) if (!forms.has(call.id)) forms.set(call.id, formFor(call));
  for (const [id, form] of forms) {
    if (!calls.some((call) => call.id === id)) {
      form.remove();
      forms.delete(id);
    }
  }
  const used = `${budget.total_tokens.toLocaleString("en")} of ${budget.max_total_tokens.toLocaleString("en")} tokens are used`;
  document.querySelector("#state").textContent = `${calls.length} to review. ${used}.`;
}

(function keepFresh() {
  refresh().finally(() => setTimeout(keepFresh, 1000));
})();
