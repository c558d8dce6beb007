// The job form: shows the fields that apply, previews the schedule, and points at what is wrong.

import { debounced, morph, parseHtml, post } from "./page.js";

const TIMING = "#timing [name], [name=first_run_at], [name=expire_at]";
const form = document.getElementById("editor");
const control = (name) => form.querySelector(`[name="${name}"]`);
const element = (id) => document.getElementById(id);
const preset = () => form.querySelector("[name=preset]:checked").value;

let skip = 0;
let latest = 0;
let dirty = false;

function showWhatApplies() {
  for (const group of form.querySelectorAll("[data-presets]")) {
    group.hidden = !group.dataset.presets.split(" ").includes(preset());
  }
  const adhoc = control("channel").value === "pg_relay_adhoc";
  for (const group of form.querySelectorAll("[data-adhoc]")) group.hidden = !adhoc;
  const payload = element("payload");
  if (payload) {
    payload.labels[0].textContent = adhoc ? "SQL" : "Payload";
    payload.placeholder = adhoc ? "CALL reports.build();" : "What the channel receives";
  }
}

async function preview() {
  const mine = ++latest;
  const fields = new FormData(form);
  for (const large of ["payload", "metadata"]) fields.delete(large);
  fields.set("skip", skip);
  const answer = await post(form.dataset.preview, fields);
  if (mine !== latest) return;
  element("preview-problem").hidden = answer.ok;
  element("preview-problem").textContent = answer.message ?? "";
  element("preview").hidden = !answer.ok;
  if (answer.ok) morph(element("preview"), parseHtml(answer.html).body);
  // Custom starts from what the last preset wrote.
  if (answer.ok && preset() !== "custom") control("spec").defaultValue = answer.spec;
  element("spoken").textContent = answer.message ?? element("meaning").textContent;
}

function clearProblem() {
  element("field-problem")?.remove();
  element("problem").hidden = true;
  form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
}

function showProblem({ field, message }) {
  clearProblem();
  const named = field && element(field === "times" ? "time" : field);
  const culprit = named?.matches("[name]") && !named.closest("[hidden]") ? named : null;
  element("problem").textContent = `Nothing was saved. ${message}`;
  element("problem").hidden = false;
  if (!culprit) return element("problem").focus();
  const note = Object.assign(document.createElement("p"), { id: "field-problem", className: "problem" });
  const reason = message.slice(field.length + 2);
  note.textContent = reason[0].toUpperCase() + reason.slice(1);
  element("problem").textContent = `Nothing was saved. ${culprit.labels[0].textContent}: ${reason}`;
  culprit.parentElement.append(note);
  culprit.setAttribute("aria-invalid", "true");
  culprit.closest("details")?.setAttribute("open", "");
  culprit.focus();
}

const previewSoon = debounced(preview);

form.addEventListener("input", ({ target }) => {
  dirty = true;
  clearProblem();
  showWhatApplies();
  if (target.matches(TIMING)) previewSoon();
});

form.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-skip]");
  if (!button) return;
  skip = button.dataset.skip;
  preview();
});

// A half-typed date reads as empty, so the browser refuses it. It must be able to show where.
form.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);

form.addEventListener("answer", (event) => {
  event.preventDefault();
  if (event.detail.ok) dirty = false;
  else showProblem(event.detail);
});

addEventListener("beforeunload", (event) => dirty && event.preventDefault());

if (!control("id")) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const known = [...element("zones").options].some((option) => option.value === zone);
  if (known) control("timezone").defaultValue = zone;
}
showWhatApplies();
preview();
