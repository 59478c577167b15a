// Enlarges the photographs, zooms into them, and saves them with their boxes. Everything else on the page works without it.
const viewer = document.querySelector("dialog");
const [stage, view, boxes, labels] = [".stage", "select", "#boxes", "#labels"].map((each) => viewer.querySelector(each));
const shots = [...document.querySelectorAll(".shot")];
const PAINT = ["display", "fill", "stroke", "stroke-width", "stroke-dasharray", "font", "filter"];
const MOST_ZOOM = 16;
let current = 0;
let seen = { zoom: 1, left: 0, top: 0 }; // The part that all panes show; the corner is in shares of the photograph.

function look(zoom, left, top) {
  const within = (share) => Math.min(Math.max(share, 0), 1 - 1 / zoom);
  seen = { zoom, left: within(left), top: within(top) };
  const { width, height } = shots[current].querySelector("svg").viewBox.baseVal;
  const box = [seen.left * width, seen.top * height, width / zoom, height / zoom].join(" ");
  stage.querySelectorAll("svg").forEach((svg) => svg.setAttribute("viewBox", box));
  stage.classList.toggle("zoomed", zoom > 1);
  stage.style.setProperty("--zoom", zoom);
}

// The point at these shares of the pane stays where it is.
function zoomBy(factor, across = 0.5, down = 0.5) {
  const zoom = Math.min(Math.max(seen.zoom * factor, 1), MOST_ZOOM);
  const gained = 1 / seen.zoom - 1 / zoom;
  look(zoom, seen.left + across * gained, seen.top + down * gained);
}

function moveBy(across, down) {
  look(seen.zoom, seen.left + across / seen.zoom, seen.top + down / seen.zoom);
}

function placeOf(event, svg) {
  const pane = svg.getBoundingClientRect();
  return [(event.clientX - pane.left) / pane.width, (event.clientY - pane.top) / pane.height];
}

function follow(svg) {
  const fingers = new Map();
  const apart = (one, other) => Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY);
  svg.onpointerdown = (event) => {
    fingers.set(event.pointerId, event);
    svg.setPointerCapture(event.pointerId);
  };
  svg.onpointerup = svg.onpointercancel = (event) => fingers.delete(event.pointerId);
  svg.onpointermove = (event) => {
    const last = fingers.get(event.pointerId);
    if (!last) return;
    const other = [...fingers.values()].find((each) => each !== last);
    const [from, to] = [placeOf(last, svg), placeOf(event, svg)];
    if (other) zoomBy(apart(event, other) / apart(last, other) || 1, ...placeOf(other, svg));
    else moveBy(from[0] - to[0], from[1] - to[1]);
    fingers.set(event.pointerId, event);
  };
  svg.onwheel = (event) => {
    event.preventDefault();
    zoomBy(event.deltaY < 0 ? 1.25 : 0.8, ...placeOf(event, svg));
  };
}

function show(index, chosen = view.selectedIndex) {
  current = (index + shots.length) % shots.length;
  const shot = shots[current];
  const names = [...shot.querySelectorAll("figcaption b")].map((each) => each.textContent);
  const row = shot.closest("details")?.querySelector("summary").textContent;
  viewer.querySelector("h2").textContent = [shot.querySelector(".name").firstChild.data, row].filter(Boolean).join(" · ");
  view.replaceChildren(...["Side by side", ...names].map((name) => new Option(name)));
  view.selectedIndex = chosen > 0 && chosen <= names.length ? chosen : 0;
  const panes = shot.querySelector(".panes").cloneNode(true);
  [...panes.children].forEach((pane, place) => {
    if (view.selectedIndex ? place !== view.selectedIndex - 1 : place > 1) pane.remove();
  });
  stage.replaceChildren(panes);
  stage.querySelectorAll("svg").forEach(follow);
  look(1, 0, 0);
  if (viewer.open) return;
  viewer.showModal();
  // A phone's screen has no room for a larger pane.
  const [small, large] = [shot, stage].map((each) => each.querySelector("svg").clientWidth);
  if (innerWidth < 700 && large < 1.2 * small) zoomBy(2);
}

// An SVG that is drawn on a canvas sees neither the page's styles nor its photographs.
async function asImage(svg) {
  const copy = svg.cloneNode(true);
  const originals = svg.querySelectorAll("g, g *");
  copy.querySelectorAll("g, g *").forEach((element, place) => {
    const style = getComputedStyle(originals[place]);
    PAINT.forEach((name) => element.style.setProperty(name, style.getPropertyValue(name)));
  });
  const use = copy.querySelector("use");
  use.replaceWith(document.querySelector(use.getAttribute("href")).cloneNode());
  for (const side of ["width", "height"]) copy.setAttribute(side, 2 * seen.zoom * svg.viewBox.baseVal[side]);
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(copy))}`;
  await image.decode();
  return image;
}

async function save() {
  const images = await Promise.all([...stage.querySelectorAll("svg")].map(asImage));
  const { width, height } = images[0];
  const canvas = Object.assign(document.createElement("canvas"), { width: width * images.length, height });
  images.forEach((image, place) => canvas.getContext("2d").drawImage(image, place * width, 0));
  const download = `${shots[current].dataset.file}-${view.value.toLowerCase().replaceAll(" ", "-")}.png`;
  Object.assign(document.createElement("a"), { download, href: canvas.toDataURL() }).click();
}

shots.forEach((shot, index) => {
  const button = Object.assign(document.createElement("button"), { textContent: "Enlarge", onclick: () => show(index, 0) });
  shot.querySelector(".name").append(button);
  shot.querySelectorAll("svg").forEach((svg, place) => (svg.onclick = () => show(index, place > 1 ? place + 1 : 0)));
});
view.onchange = () => show(current);
boxes.onchange = () => stage.classList.toggle("bare", !boxes.checked);
labels.onchange = () => document.body.classList.toggle("unlabelled", !labels.checked);
viewer.querySelectorAll("[data-zoom]").forEach((each) => (each.onclick = () => zoomBy(Number(each.dataset.zoom))));
viewer.onkeydown = (event) => {
  if (event.target === view || event.ctrlKey || event.metaKey) return;
  const step = { ArrowLeft: [-0.2, 0], ArrowRight: [0.2, 0], ArrowUp: [0, -0.2], ArrowDown: [0, 0.2] }[event.key];
  const factor = { "+": 2, "-": 0.5 }[event.key];
  if (factor) zoomBy(factor);
  if (step && seen.zoom > 1) {
    event.preventDefault();
    moveBy(...step);
  }
};
viewer.querySelectorAll("[data-step]").forEach((each) => (each.onclick = () => show(current + Number(each.dataset.step))));
viewer.querySelector("#save").onclick = save;
viewer.querySelector("#close").onclick = () => viewer.close();
