"use strict";
// Text from the data reaches the page only as textContent, so no file's name can become markup.

const PAGE = 100; // rows in the table at a time, however large the cohort
const $ = (id) => document.getElementById(id);
const cases = JSON.parse($("data").textContent).map((row, rank) => ({ reasons: [], notes: [], ...row, rank }));
const hasNames = cases.some((row) => row.input);
const fixed = (digits) => (value) => value?.toFixed(digits).replace(/^-(?=[0.]+$)/, "") ?? "";
const label = (row) => `${row.case}${row.of > 1 ? `.${row.series}` : ""}`;
const reason = (row) => row.reasons.join("; ");
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

const columns = [
  { head: "Case", value: (row) => row.case, show: (_, row) => label(row), style: "number" },
  { head: "Verdict", value: (row) => row.rank, show: (_, row) => badge(row.state) },
  ...(hasNames ? [{ head: "Input", value: (row) => row.input, style: "text" }] : []),
  { head: "Reason", value: reason, show: (text) => element("span", text), style: "text" },
  { head: "t", value: (row) => row.t, show: fixed(0), style: "number wide" },
  { head: "Removed", value: (row) => row.noise_removed, show: fixed(1), style: "number wide" },
  { head: "Structure", value: (row) => row.residual_structure, show: fixed(2), style: "number wide" },
  { head: "Shift", value: (row) => row.mean_shift, show: fixed(2), style: "number wide" },
  { head: "Pictures", value: (row) => (row.pictured ? "yes" : "none") },
];

const state = { only: "", sort: columns[1], sign: 1, shown: [], place: 0, views: null, scan: 0, view: "wipe" };

function element(tag, content, className = "") {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(content);
  return made;
}

function badge(text) {
  return element("span", text, `badge ${text}`);
}

function press(group, isPressed) {
  for (const button of group.querySelectorAll("button")) button.ariaPressed = isPressed(button.dataset);
}

function compare(one, other) {
  const [a, b] = [state.sort.value(one), state.sort.value(other)];
  if (a == null || b == null) return (a == null) - (b == null); // blanks go last either way
  return state.sign * ((a > b) - (a < b));
}

function matches(row, words) {
  if (/^\d+$/.test(words) && !hasNames) return row.case === Number(words);
  return [label(row), row.state, reason(row), ...row.notes, row.input].join(" ").toLowerCase().includes(words);
}

function arrange() {
  const words = $("filter").value.trim().toLowerCase();
  state.shown = cases.filter((row) => (!state.only || row.state === state.only) && (!words || matches(row, words)));
  state.shown.sort(compare);
  press($("counts"), (data) => data.state === state.only);
  columns.forEach((column, index) => {
    $("heads").children[index].ariaSort = column === state.sort ? (state.sign > 0 ? "ascending" : "descending") : null;
  });
  select(0);
}

function drawTable() {
  const first = state.place - (state.place % PAGE);
  const page = state.shown.slice(first, first + PAGE);
  const lines = page.map((row, index) => {
    const line = document.createElement("tr");
    line.append(...columns.map(({ value, show = String, style }) => element("td", show(value(row), row), style)));
    line.ariaSelected = first + index === state.place;
    line.onclick = () => select(first + index);
    return line;
  });
  $("rows").replaceChildren(...lines);
  $("none").hidden = page.length > 0;
  $("range").textContent = `${page.length && first + 1}–${first + page.length} of ${state.shown.length}`;
  $("page-back").disabled = first === 0;
  $("page-on").disabled = first + PAGE >= state.shown.length;
  lines[state.place - first]?.scrollIntoView({ block: "nearest" });
}

function select(place) {
  state.place = Math.max(0, Math.min(place, state.shown.length - 1));
  drawTable();
  const row = state.shown[state.place];
  $("case").hidden = !row;
  if (row) drawCase(row);
}

function facts(row) {
  if (!row.shape) return "";
  const size = `${row.shape}, axes ${row.axes}`;
  const figures = [
    `removed ${fixed(1)(row.noise_removed)}\u00a0%`,
    `structure ${fixed(2)(row.residual_structure)}`,
    `shift ${fixed(2)(row.mean_shift)}\u00a0%`,
  ];
  return [size, ...(row.t == null ? [] : [`t = ${row.t}`]), ...(row.mean_shift == null ? [] : figures), ...row.notes].join(" · ");
}

function drawCase(row) {
  $("title").textContent = `Case ${row.case}${row.of > 1 ? `, series ${row.series}` : ""}`;
  $("verdict").replaceChildren(badge(row.state));
  $("paths").textContent = [row.input, row.output].filter(Boolean).join(" → ");
  $("reasons").replaceChildren(...row.reasons.map((text) => element("li", row.shape ? sentence(text) : text)));
  $("facts").textContent = facts(row);
  state.views = row.pictured ? JSON.parse($(`pictures-${row.case}-${row.series}`).textContent) : null;
  $("pictures").hidden = !state.views;
  $("no-pictures").hidden = Boolean(state.views) || !row.shape;
  $("no-pictures").textContent = "This case has no pictures on this page. Open its output to see it.";
  if (!state.views) return;
  $("en-face-figure").hidden = !state.views.en_face;
  if (state.views.en_face) fill($("en-face"), state.views.en_face.after, state.views.en_face.before, state.views.en_face.size);
  drawScan(state.views.scans.findIndex((scan) => scan.first));
}

function fill(frame, under, over, [rows, width]) {
  [frame.children[0].src, frame.children[1].src] = [under, over];
  frame.style.setProperty("--rows", rows);
  frame.style.setProperty("--columns", width);
}

function drawScan(index = state.scan) {
  if (!state.views) return;
  const { scans, size, count } = state.views;
  state.scan = Math.max(0, Math.min(index, scans.length - 1));
  const scan = scans[state.scan];
  const view = state.view === "error" && !scan.error ? "wipe" : state.view;
  fill($("b-scan"), view === "wipe" ? scan.after : scan[view], scan.before, size);
  $("b-scan").classList.toggle("plain", view !== "wipe");
  $("wipe").hidden = view !== "wipe";
  $("caption").textContent = {
    wipe: "Before on the left, after on the right.",
    removed: "Before minus after, with its contrast raised. It should be grain, with no layers in it.",
    error: `One standard error, from 0 in black to ${scan.error_limit} in white, in the input's units.`,
  }[view];
  press($("views"), (data) => data.view === view);
  Object.assign($("views").lastElementChild, { disabled: !scan.error, title: scan.error ? "" : "Run with --uncertainty" });
  $("scan").textContent = `Scan ${scan.number} of ${count}`;
  $("scan-back").disabled = state.scan === 0;
  $("scan-on").disabled = state.scan === scans.length - 1;
}

function showView(view) {
  state.view = view;
  drawScan();
}

function wipeTo(percent) {
  $("wipe").value = percent;
  $("pictures").style.setProperty("--wipe", `${$("wipe").value}%`);
}

function toggleZoom() {
  $("zoom").ariaPressed = $("b-scan").classList.toggle("actual");
}

const keys = {
  ArrowDown: () => select(state.place + 1),
  ArrowUp: () => select(state.place - 1),
  ArrowLeft: () => drawScan(state.scan - 1),
  ArrowRight: () => drawScan(state.scan + 1),
  1: () => showView("wipe"),
  2: () => showView("removed"),
  3: () => showView("error"),
  b: () => wipeTo($("wipe").value === "100" ? 0 : 100),
  z: toggleZoom,
  "/": () => $("filter").focus(),
};

document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === $("filter") && ["Enter", "Escape"].includes(event.key)) return event.target.blur();
  const movesCase = ["ArrowUp", "ArrowDown"].includes(event.key);
  const belongsToField = event.target === $("filter") || (event.target === $("wipe") && event.key.startsWith("Arrow"));
  if (!keys[event.key] || (belongsToField && !movesCase)) return;
  event.preventDefault();
  keys[event.key]();
};

for (const column of columns) {
  const button = element("button", column.head);
  button.onclick = () => {
    Object.assign(state, { sort: column, sign: state.sort === column ? -state.sign : 1 });
    arrange();
  };
  $("heads").append(element("th", button, column.style));
}
for (const button of $("counts").children) {
  button.onclick = () => {
    state.only = button.dataset.state;
    arrange();
  };
}
for (const button of $("views").children) button.onclick = () => showView(button.dataset.view);
for (const frame of [$("b-scan"), $("en-face")]) {
  frame.onpointerdown = frame.onpointermove = (event) => {
    const { left, width } = frame.getBoundingClientRect();
    if (event.buttons) wipeTo((100 * (event.clientX - left)) / width);
  };
}
$("filter").oninput = arrange;
$("wipe").oninput = () => wipeTo($("wipe").value);
$("zoom").onclick = toggleZoom;
$("page-back").onclick = () => select(state.place - (state.place % PAGE) - PAGE);
$("page-on").onclick = () => select(state.place - (state.place % PAGE) + PAGE);
$("scan-back").onclick = keys.ArrowLeft;
$("scan-on").onclick = keys.ArrowRight;

wipeTo(50);
arrange();
select(Math.max(0, state.shown.findIndex((row) => row.state === "check")));
