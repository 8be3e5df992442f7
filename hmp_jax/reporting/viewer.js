// Draws the scene that viewer.py serialises. Z is up. Time is in seconds from the last observed pose.
"use strict";
const MISSING_VALUE = -32768; // encodes NaN
const CAMERA_DISTANCE = 5; // in scene radii; a shorter one exaggerates the perspective
const LOOP_PAUSE_SECONDS = 0.7;
const DEFAULT_CAMERA = { azimuth: 0.95, elevation: 0.24, zoom: 1 }; // angles in radians

const getElement = (selector) => document.querySelector(selector);
const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
const getDistance = (a, b) => Math.hypot(...a.map((value, axis) => value - b[axis]));
const isValidPoint = ([x]) => !isNaN(x);

const scene = JSON.parse(getElement("#scene").textContent);
const canvas = getElement("canvas");
const context = canvas.getContext("2d");
const slider = getElement("#timeline input");
const startTime = scene.pastTimes[0];
const endTime = scene.futureTimes.at(-1);
const allJoints = [...scene.names.keys()];

// Motion

/** Decodes int16 frames, and returns a function from a time to `componentCount` values per joint. */
function createInterpolator(base64, times, componentCount = 3) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const quantized = new Int16Array(bytes.buffer);
  const values = Float32Array.from(quantized, (value) => (value === MISSING_VALUE ? NaN : value));
  const frameSize = values.length / times.length;
  return (time, joints = allJoints) => {
    const previous = clamp(times.findLastIndex((t) => t <= time), 0, times.length - 1);
    const next = Math.min(previous + 1, times.length - 1);
    const weight = clamp((time - times[previous]) / (times[next] - times[previous] || 1), 0, 1);
    const interpolate = (index) =>
      values[previous * frameSize + index] * (1 - weight) + values[next * frameSize + index] * weight;
    return joints.map((joint) =>
      Array.from({ length: componentCount }, (_, axis) => interpolate(joint * componentCount + axis)));
  };
}

const getPastPose = createInterpolator(scene.past.poses, scene.pastTimes);
const tracks = scene.tracks.map(({ label, colours, isTarget, poses, radii, samples }) => ({
  label,
  colours,
  isTarget,
  getPose: createInterpolator(poses, scene.futureTimes),
  getRadii: radii ? createInterpolator(radii, scene.futureTimes, 1) : null,
  sampleInterpolators: samples.map((sample) => createInterpolator(sample, scene.futureTimes)),
}));
const bodyJoints = [...new Set(scene.bones.flatMap(([parent, child]) => [parent, child]))];
const getBodyPoints = (pose) => bodyJoints.map((joint) => pose[joint]).filter(isValidPoint);
const getPoses = (time) => (time <= 0 ? [getPastPose(time)] : tracks.map((track) => track.getPose(time)));
const getScenePoints = (time) => getPoses(time).flatMap(getBodyPoints);

function getBoundingBoxCentre(points) {
  return [0, 1, 2].map((axis) => {
    const values = points.map((point) => point[axis]);
    return (Math.min(...values) + Math.max(...values)) / 2;
  });
}

// The times at which the scene's bounds are measured.
const gridTimes = Array.from({ length: 61 }, (_, index) => startTime + ((endTime - startTime) * index) / 60);
const defaultLookAt = getBoundingBoxCentre(getBodyPoints(getPastPose(0)));
const lookAtHeight = getBoundingBoxCentre(gridTimes.flatMap(getScenePoints))[2];

/** Returns the centre of the figures, averaged over 0.4 s so that the gait does not shake the camera. */
function getLookAt(time) {
  const times = [-0.2, -0.1, 0, 0.1, 0.2].map((offset) => clamp(time + offset, startTime, endTime));
  const centres = times.map((t) => getBoundingBoxCentre(getScenePoints(t))).filter(isValidPoint);
  const getMean = (axis) => centres.reduce((sum, point) => sum + point[axis], 0) / centres.length;
  return centres.length ? [getMean(0), getMean(1), lookAtHeight] : defaultLookAt;
}

// The radius of the sphere around the look-at point that contains every figure at every time.
const sceneRadius = Math.max(1, ...gridTimes.map((time) => {
  const centre = getLookAt(time);
  return Math.max(...getScenePoints(time).map((point) => getDistance(point, centre)));
}));

/** Returns the leaf joints, with one joint for each cluster of them, such as a hand's fingertips. */
function selectEndEffectors() {
  const pose = getPastPose(0);
  const endEffectors = [];
  for (const joint of bodyJoints) {
    const hasChild = scene.bones.some(([parent, child]) => parent === joint && child !== joint);
    const isDuplicate = endEffectors.some((other) => getDistance(pose[other], pose[joint]) < sceneRadius / 6);
    if (!hasChild && !isDuplicate) endEffectors.push(joint);
  }
  return endEffectors;
}

const endEffectors = selectEndEffectors();

// Drawing

const view = {
  ...DEFAULT_CAMERA,
  time: startTime,
  isPlaying: !matchMedia("(prefers-reduced-motion)").matches,
};
const checkboxes = new Map();
const isChecked = (key) => checkboxes.get(key)?.checked;
// `updateProjection` sets both for each frame.
let projectPoint; // maps a 3D point to [x, y, perspective scale]
let pixelsPerRadius;

function updateProjection(lookAt) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const cosAzimuth = Math.cos(view.azimuth);
  const sinAzimuth = Math.sin(view.azimuth);
  const cosElevation = Math.cos(view.elevation);
  const sinElevation = Math.sin(view.elevation);
  pixelsPerRadius = 0.47 * Math.min(width, height) * view.zoom;
  projectPoint = (point) => {
    const [x, y, z] = point.map((value, axis) => (value - lookAt[axis]) / sceneRadius);
    const depth = x * sinAzimuth + y * cosAzimuth;
    const right = x * cosAzimuth - y * sinAzimuth;
    const up = z * cosElevation + depth * sinElevation;
    const scale = CAMERA_DISTANCE / Math.max(CAMERA_DISTANCE + depth * cosElevation - z * sinElevation, 0.5);
    return [width / 2 + right * scale * pixelsPerRadius, height / 2 - up * scale * pixelsPerRadius, scale];
  };
}

/** Draws 3D polylines, omitting NaN points. `width` is in scene radii, with a minimum of 1 pixel. */
function drawPolylines(polylines, colour, width, alpha = 1) {
  context.strokeStyle = colour;
  context.lineWidth = Math.max(width * pixelsPerRadius, 1);
  context.globalAlpha = alpha;
  context.beginPath();
  for (const polyline of polylines) {
    const points = polyline.map(projectPoint).filter(isValidPoint);
    // The offset of 0.01 pixels makes a zero-length bone render as a dot.
    points.forEach(([x, y], index) => (index ? context.lineTo(x + 0.01, y) : context.moveTo(x, y)));
  }
  context.stroke();
}

function drawDisc(point, radius, colour, alpha) {
  const [x, y, scale] = projectPoint(point);
  context.fillStyle = colour;
  context.globalAlpha = alpha;
  context.beginPath();
  context.arc(x, y, radius * scale * pixelsPerRadius || 0, 0, 2 * Math.PI);
  context.fill();
}

const getBoneSegments = (pose) => scene.bones.map(([parent, child]) => [pose[parent], pose[child]]);

function drawFloor(centre) {
  const cellSize = sceneRadius / 2.5;
  const radiusCells = 7;
  const [i0, j0] = centre.map((value) => Math.round(value / cellSize));
  for (let i = i0 - radiusCells; i <= i0 + radiusCells; i++) {
    for (let j = j0 - radiusCells; j <= j0 + radiusCells; j++) {
      const corner = [i * cellSize, j * cellSize, 0];
      const alpha = 1 - getDistance(corner.slice(0, 2), centre) / (radiusCells * cellSize);
      const edges = [[(i + 1) * cellSize, j * cellSize, 0], corner, [i * cellSize, (j + 1) * cellSize, 0]];
      if (alpha > 0) drawPolylines([edges], "#aab6c8", 0, 0.8 * alpha);
    }
  }
}

/** Draws shadows, then bones in back-to-front order with the target's first, then unconnected joints. */
function drawFigures(figures) {
  for (const { pose } of figures) {
    drawPolylines(getBoneSegments(pose.map(([x, y]) => [x, y, 0])), "#33415c", 0.05, 0.07);
  }
  const bones = figures.flatMap(({ pose, colours, isTarget }) =>
    scene.bones.map(([parent, child, isRight]) => {
      const segment = [pose[parent], pose[child]];
      const scale = projectPoint(segment[0])[2] + projectPoint(segment[1])[2];
      const width = scale * (getDistance(...segment) < sceneRadius / 12 ? 0.008 : 0.016);
      return { segment, colour: colours[isRight], width, zOrder: scale - (isTarget ? 9 : 0) };
    })).filter(({ zOrder }) => !isNaN(zOrder));
  for (const { segment, colour, width } of bones.sort((a, b) => a.zOrder - b.zOrder)) {
    drawPolylines([segment], colour, width);
  }
  for (const { pose, colours } of figures) {
    pose.forEach((point, joint) => {
      if (!bodyJoints.includes(joint)) drawDisc(point, 0.009, colours[0], 0.7);
    });
  }
}

function drawTrails(getPose, colour, width, alpha) {
  const poses = Array.from({ length: 21 }, (_, index) => getPose((view.time * index) / 20, endEffectors));
  drawPolylines(endEffectors.map((_, index) => poses.map((pose) => pose[index])), colour, width, alpha);
}

function drawFuture() {
  drawPolylines(getBoneSegments(getPastPose(0)), scene.past.colours[0], 0.012, 0.16); // last observed pose
  const visibleTracks = tracks.filter(isChecked);
  for (const { getPose, sampleInterpolators, getRadii, colours, isTarget } of visibleTracks) {
    if (isChecked("samples")) {
      for (const getSamplePose of sampleInterpolators) {
        drawPolylines(getBoneSegments(getSamplePose(view.time)), colours[1], 0.009, 0.33);
        drawTrails(getSamplePose, colours[1], 0, 0.25);
      }
    }
    if (!isTarget) drawTrails(getPose, colours[0], 0.005, 0.5);
    if (getRadii && isChecked("radii")) {
      const pose = getPose(view.time);
      const radii = getRadii(view.time);
      for (const joint of bodyJoints.length > 25 ? endEffectors : bodyJoints) {
        drawDisc(pose[joint], radii[joint][0] / sceneRadius, colours[0], 0.07);
      }
    }
  }
  drawFigures(visibleTracks.map((track) => ({ ...track, pose: track.getPose(view.time) })));
}

const formatTimelinePosition = (time) => `${(100 * (time - startTime)) / (endTime - startTime)}%`;

function drawScene() {
  const width = Math.round(canvas.clientWidth * devicePixelRatio);
  const height = Math.round(canvas.clientHeight * devicePixelRatio);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, canvas.clientWidth, canvas.clientHeight);
  context.lineCap = "round";
  context.lineJoin = "round";
  const lookAt = getLookAt(view.time);
  updateProjection(lookAt);
  drawFloor(lookAt);
  if (view.time > 0) drawFuture();
  else drawFigures([{ pose: getPastPose(view.time), colours: scene.past.colours }]);
  const ms = Math.round(1000 * view.time);
  getElement("output").textContent = view.time > 0 ? `forecast, +${ms} ms` : `observed, ${ms} ms`;
  getElement("#play").textContent = view.isPlaying ? "Pause" : "Play";
  getElement("#thumb").style.left = formatTimelinePosition(view.time);
  slider.value = view.time;
}

// Controls

let needsRedraw = true;
let isScrubbing = false;
let secondsAtEnd = 0;
let previousTimestamp = 0;

function updateView(values) {
  Object.assign(view, values);
  view.time = clamp(view.time, startTime, endTime);
  view.elevation = clamp(view.elevation, -0.1, 1.5);
  view.zoom = clamp(view.zoom, 0.3, 5);
  needsRedraw = true;
}

function handleAnimationFrame(timestamp) {
  const elapsedSeconds = Math.min((timestamp - previousTimestamp) / 1000, 0.1);
  previousTimestamp = timestamp;
  if (view.isPlaying && !isScrubbing) {
    secondsAtEnd = view.time < endTime ? 0 : secondsAtEnd + elapsedSeconds;
    updateView({ time: secondsAtEnd > LOOP_PAUSE_SECONDS ? startTime : view.time + elapsedSeconds });
  }
  if (needsRedraw) drawScene();
  needsRedraw = false;
  requestAnimationFrame(handleAnimationFrame);
}

function addCheckbox(key, text, colour, checked = true) {
  const label = document.createElement("label");
  const checkbox = document.createElement("input");
  Object.assign(checkbox, { type: "checkbox", checked, onchange: () => updateView({}) });
  checkbox.style.accentColor = colour;
  label.append(checkbox, text);
  getElement("#toggles").append(label);
  checkboxes.set(key, checkbox);
}

const forecastColours = tracks.find((track) => !track.isTarget).colours;
for (const track of tracks) addCheckbox(track, track.label, track.colours[0]);
if (tracks.some((track) => track.sampleInterpolators.length)) {
  addCheckbox("samples", "sampled futures", forecastColours[1]);
}
if (tracks.some((track) => track.getRadii)) addCheckbox("radii", "90% radii", forecastColours[1], false);

slider.min = startTime;
slider.max = endTime;
slider.oninput = () => updateView({ time: Number(slider.value) });
slider.onpointerdown = () => {
  isScrubbing = true;
};
const nowPosition = formatTimelinePosition(0);
getElement("#now").style.left = nowPosition;
getElement("#track").style.background =
  `linear-gradient(90deg, ${scene.past.colours[1]} ${nowPosition}, ${forecastColours[0]} ${nowPosition})`;

function togglePlayback() {
  const shouldRewind = !view.isPlaying && view.time >= endTime;
  updateView({ isPlaying: !view.isPlaying, time: shouldRewind ? startTime : view.time });
}

const stepFrames = (frameCount) => updateView({ isPlaying: false, time: view.time + frameCount / 30 });
const orbitCamera = (azimuth, elevation) =>
  updateView({ azimuth: view.azimuth + azimuth, elevation: view.elevation + elevation });
const zoomCamera = (factor) => updateView({ zoom: view.zoom * factor });
const resetCamera = () => updateView(DEFAULT_CAMERA);
getElement("#play").onclick = togglePlayback;

const KEY_BINDINGS = {
  " ": togglePlayback,
  arrowleft: () => stepFrames(-1),
  arrowright: () => stepFrames(1),
  home: () => stepFrames(-Infinity),
  end: () => stepFrames(Infinity),
  a: () => orbitCamera(-0.12, 0),
  d: () => orbitCamera(0.12, 0),
  w: () => orbitCamera(0, 0.08),
  s: () => orbitCamera(0, -0.08),
  arrowup: () => orbitCamera(0, 0.08),
  arrowdown: () => orbitCamera(0, -0.08),
  "+": () => zoomCamera(1.15),
  "=": () => zoomCamera(1.15),
  "-": () => zoomCamera(1 / 1.15),
  0: resetCamera,
};
addEventListener("keydown", (event) => {
  const handler = KEY_BINDINGS[event.key.toLowerCase()];
  const activatesControl = event.key === " " && event.target.matches("button, [type=checkbox]:focus-visible");
  if (!handler || activatesControl || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  handler();
});

const pointerPositions = new Map(); // of the pressed pointers, by id
canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  pointerPositions.set(event.pointerId, [event.offsetX, event.offsetY]);
};
canvas.onpointermove = (event) => {
  const position = [event.offsetX, event.offsetY];
  const previous = pointerPositions.get(event.pointerId);
  if (!previous) {
    // On hover, the tooltip names the joint under the pointer.
    const pose = getPoses(view.time).at(-1);
    canvas.title = scene.names.find((_, joint) => getDistance(position, projectPoint(pose[joint])) < 8) ?? "";
    return;
  }
  const other = [...pointerPositions.values()].find((candidate) => candidate !== previous);
  if (other) zoomCamera((getDistance(position, other) || 1) / (getDistance(previous, other) || 1));
  else orbitCamera((position[0] - previous[0]) / 120, (position[1] - previous[1]) / 200);
  pointerPositions.set(event.pointerId, position);
};
for (const eventType of ["pointerup", "pointercancel"]) {
  addEventListener(eventType, (event) => {
    pointerPositions.delete(event.pointerId);
    isScrubbing = false;
  });
}
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoomCamera(Math.exp(-clamp(event.deltaY, -100, 100) / 600));
}, { passive: false });
canvas.ondblclick = resetCamera;
new ResizeObserver(() => updateView({})).observe(canvas);
drawScene();
requestAnimationFrame(handleAnimationFrame);
