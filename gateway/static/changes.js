// Commands: the dialog that asks first, the call to the API, and what came of it.
import { go, load } from "./page.js";
import { pickNone, selection } from "./picking.js";

const TOAST_MS = 6000;
const dialog = document.getElementById("dialog");
let unsure = {}; // a change that may have been made is sent again with the same key
let previewed;

function toast(text, look) {
  const note = Object.assign(document.createElement("p"), { textContent: text, className: look });
  document.getElementById("toasts").append(note);
  note.onclick = () => note.remove();
  setTimeout(() => note.remove(), look === "ok" ? TOAST_MS : 4 * TOAST_MS);
}

async function post(api, value) {
  const body = JSON.stringify(value);
  const key = unsure.body === body ? unsure.key : crypto.getRandomValues(new BigUint64Array(2)).join("-");
  unsure = { body, key };
  const headers = { "content-type": "application/json", "x-daybreak": "1", "idempotency-key": key };
  const response = await fetch(`/api/${api}`, { method: "POST", headers, body }).catch(() => {
    throw new Error("The gateway does not answer. The change may still take effect; it is safe to try again.");
  });
  if (response.status < 500) unsure = {};
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function report(body, answer) {
  const some = (lines) => lines.slice(0, 3).join("; ") + (lines.length > 3 ? ` and ${lines.length - 3} more` : "");
  const refused = Object.entries(answer.refused ?? {}).map(([id, why]) => `${id}: ${why}`);
  const queued = Object.keys(answer.queued ?? {});
  if (answer.message) toast(answer.message, "ok");
  if (answer.pattern) toast(`ordered ${answer.pattern}`, "ok");
  if (answer.done?.length) toast(`${body.verb}: ${some(answer.done)}`, "ok");
  if (queued.length) toast(`${body.verb} is queued, and takes effect when the link returns: ${some(queued)}`, "late");
  if (refused.length) toast(`${body.verb} was refused: ${some(refused)}`, "failed");
}

function valuesOf(form) {
  const body = JSON.parse(form.dataset.body);
  for (const field of form.querySelectorAll("[name], [data-var]")) {
    if (field.dataset.var) {
      if (field.value !== field.defaultValue) (body.vars ??= {})[field.dataset.var] = field.value;
    } else if (field.type === "checkbox") body[field.name] = field.checked;
    else if (field.value) body[field.name] = field.type === "number" ? field.valueAsNumber : field.value;
  }
  return body;
}

async function change(origin, button) {
  const { api, question, then } = origin.dataset;
  const body = valuesOf(origin);
  if (question) return askFirst(question, button.textContent, api, body);
  const problem = origin.querySelector(".problem");
  button.disabled = true;
  try {
    const answer = await post(api, body);
    if (then === "reload") return location.pathname === "/login" ? location.replace("/") : location.reload();
    dialog.close();
    if (api === "steer" && previewed.wasPicked) pickNone();
    report(body, answer);
    if (then !== "board") return await load();
    const day = answer.day === origin.querySelector("[name=day]").defaultValue ? {} : { day: answer.day };
    await go(`/?${new URLSearchParams({ stream: body.target.split("/")[0], ...day })}`);
  } catch (error) {
    if (problem?.isConnected) problem.textContent = error.message;
    else toast(error.message, "failed");
  } finally {
    button.disabled = false;
  }
}

function show(form) {
  dialog.replaceChildren(form);
  if (!dialog.open) dialog.showModal();
  form.querySelector(".field input")?.focus();
}

const formOf = (template) => document.getElementById(template).content.firstElementChild.cloneNode(true);

function askFirst(question, label, api, body) {
  const form = formOf("asking");
  Object.assign(form.dataset, { api, body: JSON.stringify(body) });
  form.querySelector("h2").textContent = question;
  form.querySelector(".primary").textContent = label;
  show(form);
}

async function preview() {
  const reason = dialog.open ? dialog.querySelector("[name=reason]")?.value : "";
  // Until the new list is here, the old one must not be sent.
  dialog.querySelector(".primary")?.setAttribute("disabled", "");
  const response = await fetch(`/command?${previewed.query}`).catch(() => null);
  if (response?.status === 401) return location.reload();
  const form = response && new DOMParser().parseFromString(await response.text(), "text/html").forms[0];
  if (!form) return toast("The gateway does not answer. Nothing was changed.", "failed");
  show(form);
  if (reason && form.elements.reason) form.elements.reason.value = reason;
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.command) {
    const { command, runs, priority } = button.dataset;
    const query = runs ? new URLSearchParams({ runs }) : selection();
    query.set("verb", command);
    if (priority) query.set("priority", priority);
    previewed = { query, wasPicked: !runs };
    preview();
  } else if (button?.dataset.api) change(button, button);
  else if (button?.dataset.dialog) show(formOf(button.dataset.dialog));
  else if (button?.matches("[data-close]")) dialog.close();
  else if (target.matches("[data-downstream]")) {
    previewed.query.set("downstream", target.checked ? "true" : "");
    preview();
  }
});

document.addEventListener("input", ({ target: { form } }) => {
  const again = form?.querySelector("[data-repeats]");
  again?.setCustomValidity(again.value === form.elements[again.dataset.repeats].value ? "" : "The two differ.");
});

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.api) return;
  event.preventDefault();
  change(event.target, event.submitter);
});
