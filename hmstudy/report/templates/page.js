// With a finger, a drag on a plot must scroll the page. With a mouse it zooms, and a double click zooms out.
const TOUCH = matchMedia("(any-pointer: coarse)").matches;
const CONFIG = { displayModeBar: false };

function viewOf(plot) {
  return PLOTS[plot.dataset.plot][plot.closest("figure").querySelector("select")?.selectedIndex ?? 0];
}

function layoutOf(plot) {
  const layout = fitted(viewOf(plot).layout, plot.parentElement.clientWidth);
  return { ...layout, dragmode: TOUCH ? false : "zoom", legend: { ...layout.legend, maxheight: 2000 } };
}

// Plots wait their turn, nearest to the window first, so that the page answers at once and all get drawn.
const plots = [...document.querySelectorAll(".plot")];
const waiting = new Set();
let drawing = false;

function distance(plot) {
  const box = plot.getBoundingClientRect();
  return Math.max(box.top - innerHeight, -box.bottom, 0);
}

async function draw(plot) {
  waiting.delete(plot);
  await drawn(plot, viewOf(plot), layoutOf(plot), CONFIG);
  plot.style.height = `${plot.layout.height}px`;
}

async function request(wanted) {
  for (const plot of wanted) {
    plot.style.height = `${layoutOf(plot).height}px`;
    waiting.add(plot);
  }
  if (drawing) return;
  delete document.body.dataset.drawn;
  drawing = true;
  while (waiting.size) {
    await new Promise((resume) => setTimeout(resume));
    const [next] = [...waiting].sort((a, b) => distance(a) - distance(b));
    if (next) await draw(next).catch(console.error);
  }
  drawing = false;
  for (const box of document.querySelectorAll(".rows, .frame"))
    box.closest("figure").classList.toggle("wide", box.scrollWidth > box.clientWidth + 2);
  document.body.dataset.drawn = "all";
}

// Menus of one kind in one part of the report move together.
function choose(menu) {
  const moved = [];
  for (const other of menu.closest(".part").querySelectorAll("select")) {
    const at = [...other.options].findIndex((option) => option.text === menu.selectedOptions[0].text);
    if (other !== menu && (other.name !== menu.name || at < 0)) continue;
    if (other !== menu) other.selectedIndex = at;
    moved.push(other.closest("figure").querySelector(".plot"));
  }
  request(moved);
}

async function download(button) {
  const files = await images(viewOf(button.closest("figure").querySelector(".plot")));
  Object.assign(document.createElement("a"), { href: files[button.value], download: `${files.name}.${button.value}` }).click();
}

for (const menu of document.querySelectorAll("select")) menu.addEventListener("change", () => choose(menu));
for (const button of document.querySelectorAll(".files button")) button.addEventListener("click", () => download(button));
addEventListener("beforeprint", () => {
  [...waiting].forEach(draw);
  for (const details of document.querySelectorAll("details")) details.open = true;
});
let width = null;
new ResizeObserver(([main]) => {
  if (width !== main.contentRect.width) setTimeout(request, 0, plots);
  width = main.contentRect.width;
}).observe(document.querySelector("main"));
