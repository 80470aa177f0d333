// The player of the page that shows an alignment: zooming, playing, the mouse and the keyboard.
// page.html includes this file, and defines DURATION and FLAC_BASE64. All times are in seconds.

const END_TOLERANCE = 0.01;  // With the cursor this near the end, Play starts from the beginning.
const CURSOR_MARGIN = 0.2;  // After scrolling, this fraction of the timeline is before the cursor.
// A recording is shown whole if it is this short, or if that leaves its labels large enough to read.
const MAX_SHORT_DURATION = 5;
const MIN_READABLE_PIXELS_PER_SECOND = 150;

const player = document.getElementById("player");
const playButton = document.getElementById("play");
const restartButton = document.getElementById("restart");
const zoomSlider = document.getElementById("zoom");
const seekSlider = document.getElementById("seek");
const visibleSpan = document.getElementById("visible-span");
const timeline = document.getElementById("timeline");
const spectrogram = document.getElementById("spectrogram");
const nameColumn = timeline.querySelector(".name");
const cursors = findAll(".cursor");
const toolbars = findAll("[role=toolbar]:has([data-start])");  // the lanes and lists with buttons

let cursorTime = 0;
let pixelsPerSecond = Number(zoomSlider.value);
let hasUserZoomed = false;
// Null, or what is playing: the `button` that started it, and its `source` once the audio is ready.
let currentPlayback = null;

function findAll(selector, parent = document) {
  return [...parent.querySelectorAll(selector)];
}

// Scrolling and zooming.

function toPercent(seconds) {
  return `${100 * seconds / DURATION}%`;
}

function getVisibleStart() {
  return timeline.scrollLeft / pixelsPerSecond;
}

function getVisiblePixels() {
  return timeline.clientWidth - nameColumn.offsetWidth;
}

function getVisibleSeconds() {
  return Math.min(getVisiblePixels() / pixelsPerSecond, DURATION);
}

function isVisible(time) {
  return time >= getVisibleStart() && time <= getVisibleStart() + getVisibleSeconds();
}

// Mark in the overview which part of the recording the timeline shows.
function drawVisibleSpan() {
  visibleSpan.style.left = toPercent(getVisibleStart());
  visibleSpan.style.width = toPercent(getVisibleSeconds());
}

// Move the cursor, and scroll to it if it is out of view.
function moveCursor(time) {
  if (!isVisible(time)) {
    timeline.scrollLeft = (time - CURSOR_MARGIN * getVisibleSeconds()) * pixelsPerSecond;
  }
  cursorTime = time;
  seekSlider.value = time;
  for (const cursor of cursors) cursor.style.left = toPercent(time);
}

// Zoom so that the cursor stays in its place, or the left edge does if the cursor is out of view.
function applyZoom() {
  const anchorTime = isVisible(cursorTime) ? cursorTime : getVisibleStart();
  const anchorPixel = anchorTime * pixelsPerSecond - timeline.scrollLeft;
  pixelsPerSecond = Number(zoomSlider.value);
  for (const lanes of findAll(".lanes")) lanes.style.width = `${DURATION * pixelsPerSecond}px`;
  timeline.scrollLeft = anchorTime * pixelsPerSecond - anchorPixel;
  drawVisibleSpan();
}

// Zoom so that a short recording fills the width of the timeline. A long one gets the default zoom.
function chooseZoom() {
  const fittingZoom = Math.floor(getVisiblePixels() / DURATION);
  const isShort = DURATION <= MAX_SHORT_DURATION || fittingZoom >= MIN_READABLE_PIXELS_PER_SECOND;
  zoomSlider.value = isShort ? fittingZoom : zoomSlider.defaultValue;
}

function adaptToWindow() {
  if (!hasUserZoomed) chooseZoom();
  applyZoom();
  document.documentElement.style.setProperty("--player-height", `${player.offsetHeight}px`);
}

// Tell the style sheet how wide each label is, so that it can shrink the label to fit its button.
function measureLabels() {
  const fontPixels = 100;
  const context = document.createElement("canvas").getContext("2d");
  for (const lane of findAll(".words, .phones")) {
    const {fontWeight, fontFamily} = getComputedStyle(lane);
    context.font = `${fontWeight} ${fontPixels}px ${fontFamily}`;
    for (const label of findAll("bdi", lane)) {
      const widthInEms = context.measureText(label.textContent).width / fontPixels;
      label.style.setProperty("--width-in-ems", widthInEms);
    }
  }
}

// Playing. This uses Web Audio, because an audio element cannot stop exactly at the end of a word.

const audioContext = new AudioContext();
const decodedAudio = audioContext.decodeAudioData(decodeBase64(FLAC_BASE64));  // a promise

function decodeBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  // Uint8Array.from would take seconds for a long recording.
  for (let i = 0; i < characters.length; i++) bytes[i] = characters.charCodeAt(i);
  return bytes.buffer;
}

function stopPlaying() {
  currentPlayback?.source?.stop();
  currentPlayback?.button.classList.remove("playing");
  currentPlayback = null;
  playButton.textContent = "Play";
}

// Play a span and move the cursor along with it. `button` is highlighted meanwhile.
async function playSpan(button, start, end = DURATION) {
  stopPlaying();
  moveCursor(start);
  const playback = {button};
  currentPlayback = playback;
  const wasStopped = () => currentPlayback !== playback;
  button.classList.add("playing");
  playButton.textContent = "Pause";

  const [buffer] = await Promise.all([decodedAudio, audioContext.resume()]);
  if (wasStopped()) return;
  playback.source = new AudioBufferSourceNode(audioContext, {buffer});
  playback.source.connect(audioContext.destination);
  playback.source.onended = () => {
    if (wasStopped()) return;
    stopPlaying();
    moveCursor(end);
  };
  playback.source.start(0, start, end - start);

  const clockAtStart = audioContext.currentTime;
  function followWithCursor() {
    if (wasStopped()) return;
    moveCursor(Math.min(start + audioContext.currentTime - clockAtStart, end));
    requestAnimationFrame(followWithCursor);
  }
  followWithCursor();
}

function playOrPause() {
  if (currentPlayback) {
    stopPlaying();
  } else {
    const isAtEnd = cursorTime >= DURATION - END_TOLERANCE;
    playSpan(playButton, isAtEnd ? 0 : cursorTime);
  }
}

// Move the cursor. The whole recording plays on from there, but a single word or phone stops.
function seekTo(time) {
  if (currentPlayback?.button === playButton) {
    playSpan(playButton, time);
  } else {
    stopPlaying();
    moveCursor(time);
  }
}

// The mouse and the keyboard.

function handleClick(event) {
  const button = event.target.closest("[data-start]");
  if (button) {
    playSpan(button, Number(button.dataset.start), Number(button.dataset.end));
  } else if (spectrogram.contains(event.target)) {
    seekTo((event.clientX - spectrogram.getBoundingClientRect().left) / pixelsPerSecond);
  }
}

// Make each lane or list one tab stop. That is the focused button if it is in this lane or list,
// and else the first button that ends after the cursor.
function placeTabStops() {
  for (const toolbar of toolbars) {
    const buttons = findAll("[data-start]", toolbar);
    const tabStop = buttons.find(button => button === document.activeElement)
      ?? buttons.find(button => Number(button.dataset.end) > cursorTime)
      ?? buttons.at(-1);
    toolbar.querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
    tabStop.tabIndex = 0;
  }
}

// Within a lane or a list, the arrow keys, Home and End move the focus, and the cursor with it.
// Enter and Space play.
function handleToolbarKey(event) {
  if (event.altKey || event.metaKey) return;
  const buttons = findAll("[data-start]", event.currentTarget);
  const index = buttons.indexOf(event.target);
  const indexByKey = {
    ArrowLeft: index - 1,
    ArrowUp: index - 1,
    ArrowRight: index + 1,
    ArrowDown: index + 1,
    Home: 0,
    End: buttons.length - 1,
  };
  if (event.key in indexByKey) {
    event.preventDefault();  // Even at an end, where the browser would scroll the focus out of view.
    const nextButton = buttons[indexByKey[event.key]];
    if (!nextButton) return;
    seekTo(Number(nextButton.dataset.start));
    nextButton.focus();
  } else if (event.key === "Enter" || event.key === " ") {
    event.preventDefault();
    event.target.click();
  }
}

// Scroll all of a focused button into view, because browsers stop once a part of it is visible.
// Under the mouse the button must stay in its place, or the click would miss it.
function revealFocusedButton({target}) {
  if (target.matches(":focus-visible")) target.scrollIntoView({block: "nearest", inline: "nearest"});
}

playButton.onclick = playOrPause;
restartButton.onclick = () => playSpan(playButton, 0);
seekSlider.oninput = () => seekTo(Number(seekSlider.value));
zoomSlider.oninput = () => {
  hasUserZoomed = true;
  applyZoom();
};
timeline.onscroll = drawVisibleSpan;
window.onresize = adaptToWindow;
document.onclick = handleClick;
document.onkeydown = event => {
  if (event.key === "Escape") stopPlaying();
  if (event.key === "Tab") placeTabStops();  // The browser moves the focus after this.
};
for (const toolbar of toolbars) {
  toolbar.onkeydown = handleToolbarKey;
  toolbar.addEventListener("focusin", revealFocusedButton);
}
placeTabStops();
measureLabels();
adaptToWindow();
