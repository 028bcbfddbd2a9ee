// Fits figures and tables to the screen and to paper. Without it, those that are too wide scroll.

const NARROW = 560; // pixels
const USUAL_SCALE = 1.2; // pixels in a point
const EMS_ON_PAPER = 65; // across it, in the smallest type that reads well

function fitFigure(frame, drawn) {
  frame.replaceChildren(drawn);
  if (frame.scrollWidth <= frame.clientWidth) return;
  const scale = frame.scrollWidth / drawn.viewBox.baseVal.width; // the pixels in a point at which its text is legible
  const stacked = drawn.cloneNode(true);
  frame.replaceChildren(stacked);
  if (!stackPanels(stacked, frame.clientWidth / Math.max(scale, USUAL_SCALE))) return frame.replaceChildren(drawn);
  stacked.classList.add("stacked");
  stacked.style.minWidth = `${stacked.viewBox.baseVal.width * scale}px`;
}

// Each step is taken only if the table is still too wide.
function fitTable(frame, table) {
  const overflows = () => frame.scrollWidth > frame.clientWidth;
  table.classList.remove("names-above", "errors-below");
  if (!overflows() || frame.clientWidth > NARROW) return;
  const names = table.tHead.rows[0].cells[0];
  const areShort = names.offsetWidth < frame.clientWidth / 6;
  table.classList.toggle("names-above", !names.matches(".number"));
  table.classList.toggle("errors-below", overflows());
  if (areShort && overflows()) table.classList.remove("names-above"); // it has to scroll anyway
}

// The style shrinks a printed table until this many of its ems fit across the paper.
function measureForPaper(table) {
  table.classList.remove("names-above", "errors-below");
  table.classList.add("measured");
  const ems = () => table.offsetWidth / parseFloat(getComputedStyle(table).fontSize);
  table.classList.toggle("errors-below", ems() > EMS_ON_PAPER);
  table.style.setProperty("--ems", ems());
  table.classList.remove("measured");
}

let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const section of folded) section.open = true;
});
addEventListener("afterprint", () => {
  for (const section of folded) section.open = false;
});

for (const frame of document.querySelectorAll(".scrolls")) {
  const content = frame.firstElementChild;
  const isTable = content.tagName === "TABLE";
  let [fittedWidth, isPrinting] = [0, false];
  const fit = () => {
    if (isPrinting || !frame.clientWidth || frame.clientWidth === fittedWidth) return;
    fittedWidth = frame.clientWidth;
    if (isTable) fitTable(frame, content);
    else fitFigure(frame, content);
    frame.parentNode.classList.toggle("overflows", frame.scrollWidth > frame.clientWidth + 1);
  };
  fit();
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(frame);
  addEventListener("beforeprint", () => {
    isPrinting = true;
    if (isTable) measureForPaper(content);
    else frame.replaceChildren(content);
  });
  addEventListener("afterprint", () => {
    [fittedWidth, isPrinting] = [0, false];
    fit();
  });
}
