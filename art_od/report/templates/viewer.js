// Enlarges the photographs, and saves them with their boxes. Everything else on the page works without it.
const viewer = document.querySelector("dialog");
const [stage, view, boxes] = [".stage", "select", "input"].map((each) => viewer.querySelector(each));
const shots = [...document.querySelectorAll(".shot")];
const PAINT = ["display", "fill", "stroke", "stroke-width", "stroke-dasharray", "font", "filter"];
let current = 0;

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
  if (!viewer.open) viewer.showModal();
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
  for (const side of ["width", "height"]) copy.setAttribute(side, 2 * svg.viewBox.baseVal[side]);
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
viewer.querySelectorAll("[data-step]").forEach((each) => (each.onclick = () => show(current + Number(each.dataset.step))));
viewer.querySelector("#save").onclick = save;
viewer.querySelector("#close").onclick = () => viewer.close();
