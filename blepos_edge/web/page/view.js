// The part of the floor that a canvas shows, and the gestures that change it.

const MARGIN_PX = 48, TAP_PX = 6, ZOOM_STEP = 1.4, KEY_STEP_PX = 40, KEPT_PX = 70;

export class View {
  // box: the bottom left and the top right of what Fit shows. onTap gets a place in metres.
  // `kept` may be set to a function that gives a place, or null. Zooming then keeps that in view.
  constructor(canvas, box, onChange, onTap) {
    Object.assign(this, { canvas, box, onChange, fitted: true, kept: () => null });
    new ResizeObserver(() => this.resize()).observe(canvas);
    this.resize();
    this.followPointers(onTap);
    canvas.addEventListener("wheel", event => {
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.0015)), event.offsetX, event.offsetY);
    }, { passive: false });
    canvas.addEventListener("keydown", event => {
      const { key } = event;
      const step = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[key];
      if (step) event.preventDefault();
      if (step) this.pan(step[0] * KEY_STEP_PX, step[1] * KEY_STEP_PX);
      if (key === "+" || key === "-") this.zoomStep(key === "+" ? 1 : -1);
    });
  }

  px(x) { return this.width / 2 + (x - this.x) * this.scale; }
  py(y) { return this.height / 2 - (y - this.y) * this.scale; }
  metres(px, py) { return [this.x + (px - this.width / 2) / this.scale, this.y - (py - this.height / 2) / this.scale]; }

  get key() { return [this.x, this.y, this.scale, this.width, this.height]; }

  shows(x, y, marginPx = 0) {
    return Math.abs(x - this.x) * this.scale < this.width / 2 + marginPx && Math.abs(y - this.y) * this.scale < this.height / 2 + marginPx;
  }

  // Pans no further than it takes to have a place well in view.
  reveal(x, y) {
    const beyond = (offset, size) => Math.sign(offset) * Math.max(Math.abs(offset) - Math.max(size / 2 - KEPT_PX, 0) / this.scale, 0);
    const [dx, dy] = [beyond(x - this.x, this.width), beyond(y - this.y, this.height)];
    if (dx || dy) this.centre(this.x + dx, this.y + dy);
  }

  resize() {
    [this.width, this.height] = [this.canvas.clientWidth, this.canvas.clientHeight];
    this.density = Math.min(devicePixelRatio, 2);
    [this.canvas.width, this.canvas.height] = [this.width * this.density, this.height * this.density];
    if (this.fitted) this.fit(); else this.onChange();
  }

  fit() {
    const [[left, bottom], [right, top]] = this.box;
    const room = size => Math.max(size - 2 * MARGIN_PX, 0.85 * size, 1);
    this.scale = this.fitScale = Math.min(room(this.width) / (right - left), room(this.height) / (top - bottom));
    this.centre((left + right) / 2, (bottom + top) / 2);
    this.fitted = true;
  }

  centre(x, y) {
    Object.assign(this, { x, y, fitted: false });
    this.onChange();
  }

  pan(dx, dy) { this.centre(this.x - dx / this.scale, this.y + dy / this.scale); }

  zoomStep(steps) {
    const [x, y] = this.kept() ?? [this.x, this.y];
    this.zoom(ZOOM_STEP ** steps, this.px(x), this.py(y));
  }

  // The place under (px, py) stays there.
  zoom(factor, px, py) {
    const [x, y] = this.metres(px, py);
    this.scale = Math.min(Math.max(this.scale * factor, this.fitScale / 4), Math.max(1000, this.fitScale));
    this.pan(px - this.px(x), py - this.py(y));
    if (this.kept()) this.reveal(...this.kept());
  }

  followPointers(onTap) {
    const down = new Map();
    let travelled = 0;
    this.canvas.addEventListener("pointerdown", event => {
      this.canvas.setPointerCapture(event.pointerId);
      if (!down.size) travelled = 0;
      down.set(event.pointerId, [event.offsetX, event.offsetY]);
    });
    this.canvas.addEventListener("pointermove", ({ pointerId, offsetX, offsetY }) => {
      const before = down.get(pointerId), other = [...down].find(([id]) => id !== pointerId)?.[1];
      if (!before) return;
      down.set(pointerId, [offsetX, offsetY]);
      travelled += Math.hypot(offsetX - before[0], offsetY - before[1]);
      this.pan((offsetX - before[0]) / down.size, (offsetY - before[1]) / down.size);
      if (other) {
        const apart = (x, y) => Math.hypot(x - other[0], y - other[1]) || 1;
        this.zoom(apart(offsetX, offsetY) / apart(...before), (offsetX + other[0]) / 2, (offsetY + other[1]) / 2);
      }
    });
    this.canvas.addEventListener("pointerup", event => {
      if (down.delete(event.pointerId) && travelled < TAP_PX) onTap(...this.metres(event.offsetX, event.offsetY));
    });
    this.canvas.addEventListener("pointercancel", event => down.delete(event.pointerId));
  }
}
