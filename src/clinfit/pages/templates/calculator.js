"use strict";

const { z, equations } = JSON.parse(document.getElementById("scores").textContent);
const form = document.querySelector("form");
const controls = new Map([...form.querySelectorAll("[data-name]")].map((control) => [control.dataset.name, control]));

const invLogit = (x) => 1 / (1 + Math.exp(-x));
const riskAt = (equation, x) => (equation.horizon === null ? invLogit(x) : -Math.expm1(-Math.exp(x)));
// As in the fit, a comparison with something that cannot be computed cannot be computed either.
const strict = (rule) => (...values) => (values.some(Number.isNaN) ? NaN : Number(rule(...values)));
const not = strict((a) => a === 0);
const and = (a, b) => (a === 0 || b === 0 ? 0 : strict(() => 1)(a, b));
const OPERATIONS = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / b,
  neg: (a) => -a,
  less: strict((a, b) => a < b),
  at_most: strict((a, b) => a <= b),
  equal: strict((a, b) => a === b),
  not,
  and,
  or: (a, b) => not(and(not(a), not(b))),
  select: (condition, a, b) => (Number.isNaN(condition) ? NaN : condition ? a : b),
  inv_logit: invLogit,
  softplus: (a) => Math.max(a, 0) + Math.log1p(Math.exp(-Math.abs(a))),
};

// A comma is a decimal mark, unless it could be for thousands.
function toNumber(text) {
  const typed = text.normalize("NFKC").replace("−", "-");
  const isNumber = /^[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$/i.test(typed) && !/^[-+]?[1-9]\d{0,2},\d{3}$/.test(typed);
  return isNumber ? Number(typed.replace(",", ".")) : NaN;
}

const entry = (name) => controls.get(name).value.trim();
const labelOf = (name) => controls.get(name).labels[0].textContent;
const fold = (label) => label.normalize("NFKC").toLowerCase().replace(/\s+/g, " ");

function isLevel(levels, text, label) {
  if (levels.includes(text) && levels.includes(label)) return text === label;
  return fold(text) === fold(label) || Number(text) === Number(label);
}

function evaluate(equation) {
  const values = [];
  for (const [operation, ...details] of equation.steps) {
    const [name, label] = details;
    if (operation === "constant") values.push(Number(name));
    else if (operation === "column") values.push(toNumber(entry(name)));
    else if (operation === "level") values.push(Number(isLevel(equation.predictors[name].levels, entry(name), label)));
    else values.push((OPERATIONS[operation] ?? Math[operation])(...details.map((step) => values[step])));
  }
  return values;
}

// What is wrong with a number as typed, if anything.
function faultIn(name) {
  const control = controls.get(name);
  if (control.tagName !== "INPUT" || entry(name) === "") return "";
  const value = toNumber(entry(name));
  if (Number.isNaN(value)) return "Write a plain number, such as 1250 or 1.25.";
  if (value < 0 && Number(control.dataset.least) >= 0) return "This cannot be negative.";
  const isFar = value < Number(control.dataset.least) || value > Number(control.dataset.most);
  return isFar ? "This is far beyond what the score covers. Check the number and its unit." : "";
}

function whatIsLacking(equation) {
  const names = [...controls.keys()].filter((name) => Object.hasOwn(equation.predictors, name));
  const empty = names.filter((name) => entry(name) === "");
  for (const name of names.filter((name) => entry(name) !== "")) {
    const { levels, has_others: hasOthers } = equation.predictors[name];
    if (faultIn(name)) return `Check ${labelOf(name)}.`;
    if (levels && !hasOthers && !levels.some((label) => isLevel(levels, entry(name), label)))
      return `This score has never seen ${labelOf(name)} = ${entry(name)}.`;
  }
  return empty.length ? `Enter ${empty.map(labelOf).join(", ")}.` : "";
}

function assess(equation) {
  const values = evaluate(equation);
  const columns = [1, ...equation.columns.map((step, k) => values[step] - equation.means[k + 1])];
  const dot = (row) => row.reduce((total, value, k) => total + value * columns[k], 0);
  const drivers = new Map();
  for (const term of equation.terms) {
    const name = term.variables.map(labelOf).sort().join(" with ");
    drivers.set(name, term.columns.reduce((sum, k) => sum + equation.beta[k] * columns[k], drivers.get(name) ?? 0));
  }
  const offset = values[equation.offset];
  if (Math.abs(offset - equation.mean_offset) > 1e-9) drivers.set("offset", offset - equation.mean_offset);
  if (equation.mean_offset === null) drivers.clear(); // no average patient is known
  const se = equation.covariance ? Math.sqrt(dot(equation.covariance.map(dot))) : NaN;
  const isKnown = Object.values(equation.guards).every((step) => values[step] === 1);
  return { predictor: isKnown ? offset + dot(equation.beta) : NaN, se, drivers };
}

function warningFor(equation, se) {
  const reasons = Object.entries(equation.predictors)
    .filter(([name, { low, high }]) => low !== null && (toNumber(entry(name)) < low || toNumber(entry(name)) > high))
    .map(([name, { low, high }]) => `${labelOf(name)} ran from ${Number(low.toPrecision(6))} to ${Number(high.toPrecision(6))}`);
  if (!reasons.length && se > equation.widest_se * (1 + 1e-6)) reasons.push("none had so unusual a combination of values");
  return reasons.length ? `This patient is outside the data that built the score: ${reasons.join("; ")}.` : "";
}

function percent(risk) {
  if (risk < 0.0001) return "<0.01%";
  return risk > 0.999 ? ">99.9%" : `${(100 * risk).toFixed(risk < 0.01 ? 2 : 1)}%`;
}

function showDrivers(table, drivers) {
  const sorted = [...drivers].sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const longest = Math.max(1, ...sorted.map(([, effect]) => Math.abs(effect)));
  table.hidden = !sorted.length;
  table.tBodies[0].replaceChildren();
  for (const [name, effect] of sorted) {
    const row = table.tBodies[0].insertRow();
    const width = (50 * Math.abs(effect)) / longest;
    const bar = Object.assign(document.createElement("div"), { className: effect > 0 ? "bar raises" : "bar" });
    Object.assign(bar.style, { width: `${width}%`, marginLeft: `${effect > 0 ? 50 : 50 - width}%` });
    row.insertCell().textContent = name;
    Object.assign(row.insertCell(), { className: "track" }).append(bar);
    Object.assign(row.insertCell(), { className: "number", textContent: `× ${Number(Math.exp(effect).toPrecision(2))}` });
  }
}

function show(card, glance, equation) {
  const part = (selector) => card.querySelector(selector);
  let lacking = whatIsLacking(equation);
  const { predictor, se, drivers } = lacking ? {} : assess(equation);
  if (!lacking && !Number.isFinite(predictor)) lacking = "The score cannot be computed for these values.";
  Object.assign(part(".pending"), { textContent: lacking, hidden: !lacking });
  part(".answer").hidden = Boolean(lacking);
  glance.textContent = "–";
  if (lacking) return;
  const [risk, lower, upper] = [0, -z * se, z * se].map((margin) => riskAt(equation, predictor + margin));
  part(".interval").hidden = Number.isNaN(se);
  Object.assign(card.dataset, { risk, lower, upper });
  part(".risk").textContent = percent(risk);
  part(".interval span").textContent = `${percent(lower)} to ${percent(upper)}`;
  const warning = warningFor(equation, se);
  Object.assign(part(".warning"), { textContent: warning, hidden: !warning });
  glance.textContent = `${warning ? "⚠ " : ""}${percent(risk)}`;
  showDrivers(part(".drivers"), drivers);
}

function update() {
  for (const [name, control] of controls) {
    const fault = faultIn(name);
    control.ariaInvalid = String(Boolean(fault));
    if (control.tagName === "INPUT") Object.assign(control.nextElementSibling, { textContent: fault, hidden: !fault });
  }
  const glances = document.querySelectorAll(".glance strong");
  document.querySelectorAll(".score").forEach((card, position) => show(card, glances[position], equations[position]));
}

const undo = document.getElementById("undo");
let lastPatient = [];

form.addEventListener("input", update);
form.addEventListener("submit", (event) => event.preventDefault());
document.getElementById("clear").addEventListener("click", () => {
  if ([...controls.keys()].every((name) => entry(name) === "")) return; // a second tap must not lose the last patient
  lastPatient = [...controls.values()].map((control) => [control, control.value]);
  form.reset();
  undo.hidden = false;
  update();
});
// Once the next patient is begun, a stray tap must not bring the last one back over it.
form.addEventListener("input", () => (undo.hidden = true));
undo.addEventListener("click", () => {
  for (const [control, value] of lastPatient) control.value = value;
  undo.hidden = true;
  update();
});
update();
