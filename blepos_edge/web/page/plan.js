// A floor's plan, drawn once into a picture of its own. So an SVG of many lines costs no more than a PNG afterwards.

const LONGEST_SIDE_PX = 3072, SAMPLE_PX = 256;
const LIGHT_PAPER = "#ffffff", DARK_PAPER = "#1c242d";

// Sets floor.picture, which then gets either a `canvas` or a `problem`.
export async function loadPlan(floor, address, onDone) {
  const picture = floor.picture = {};
  const image = Object.assign(new Image(), { src: address });
  try {
    await image.decode();
    picture.canvas = render(image, floor);
  } catch {
    const arrives = await fetch(address).then(answer => answer.ok, () => false);
    picture.problem = arrives ? `${floor.plan_name} is no image that a browser can show. Save it again as PNG or SVG` : "its plan does not load";
    if (!arrives) setTimeout(() => loadPlan(floor, address, onDone), 3000);
  }
  onDone();
}

function render(image, floor) {
  const [[left, bottom], [right, top]] = floor.plan;
  const longest = /\.svg$/i.test(floor.plan_name) ? LONGEST_SIDE_PX : Math.min(Math.max(image.naturalWidth, image.naturalHeight), LONGEST_SIDE_PX);
  const scale = longest / Math.max(right - left, top - bottom);
  const [canvas, pen] = canvasOf((right - left) * scale, (top - bottom) * scale);
  pen.drawImage(image, 0, 0, canvas.width, canvas.height);
  Object.assign(pen, { fillStyle: paperFor(canvas), globalCompositeOperation: "destination-over" });
  pen.fillRect(0, 0, canvas.width, canvas.height);
  return canvas;
}

// A plan may be lines on nothing. It gets light paper, in dark mode too, unless all its ink is light.
function paperFor(plan) {
  const [, pen] = canvasOf(SAMPLE_PX, SAMPLE_PX);
  pen.imageSmoothingQuality = "high";
  pen.drawImage(plan, 0, 0, SAMPLE_PX, SAMPLE_PX);
  const { data } = pen.getImageData(0, 0, SAMPLE_PX, SAMPLE_PX);
  let ink = 0, darkInk = 0;
  for (let at = 0; at < data.length; at += 4) {
    ink += data[at + 3];
    if (data[at] + data[at + 1] + data[at + 2] < 3 * 180) darkInk += data[at + 3];
  }
  return darkInk < 0.01 * ink ? DARK_PAPER : LIGHT_PAPER;
}

function canvasOf(width, height) {
  const canvas = Object.assign(document.createElement("canvas"), { width: Math.ceil(width), height: Math.ceil(height) });
  return [canvas, canvas.getContext("2d")];
}
