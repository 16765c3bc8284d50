// From a photo to the model's input, with the same antialiased resize and crop as mvitedge.

const sinc = (x) => (x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x));
const FILTERS = {
  bilinear: { reach: 1, weight: (x) => 1 - x },
  bicubic: { reach: 2, weight: (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2) },
  lanczos: { reach: 3, weight: (x) => sinc(x) * sinc(x / 3) },
};
const ONE = 2 ** 22; // weights are rounded to this fixed point, as Pillow rounds them
const MOST_CANVAS_PIXELS = 4e6; // phones refuse large canvases, so the browser shrinks big photos this far first

/** RGB in 0..1 as planes (3 x height x width), from a File or a Blob. */
export async function imageTensor(photo, geometry) {
  const bitmap = await createImageBitmap(photo); // upright and in sRGB
  const [wide, high] = resizedSize(bitmap, geometry);
  const source = opaquePixels(bitmap);
  bitmap.close();
  const { width, height } = geometry;
  const across = taps(source.width, wide, width, geometry);
  const down = taps(source.height, high, height, geometry);
  const narrow = new Uint8ClampedArray(source.height * width);
  const planes = new Uint8ClampedArray(3 * height * width);
  for (let channel = 0; channel < 3; channel++) {
    for (let y = 0; y < source.height; y++) {
      for (let x = 0; x < width; x++) narrow[y * width + x] = mix(across[x], source.data, y * source.width * 4 + channel, 4);
    }
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) planes[(channel * height + y) * width + x] = mix(down[y], narrow, x, width);
    }
  }
  return Float32Array.from(planes, (value) => value / 255);
}

function opaquePixels(bitmap) {
  const scale = Math.min(1, Math.sqrt(MOST_CANVAS_PIXELS / (bitmap.width * bitmap.height)));
  const canvas = new OffscreenCanvas(Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale));
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return context.getImageData(0, 0, canvas.width, canvas.height);
}

function resizedSize({ width, height }, { resize_width, resize_height, stretch }) {
  if (stretch) return [resize_width, resize_height];
  return resize_width * height >= resize_height * width
    ? [resize_width, Math.floor((resize_width * height) / width)]
    : [Math.floor((resize_height * width) / height), resize_height];
}

/** For each pixel of the crop along one side: the first source pixel that it mixes, and their weights. */
function taps(sourceSize, resizedSize, cropSize, { filter, crop_rounding }) {
  const { reach, weight } = FILTERS[filter];
  const spare = resizedSize - cropSize;
  const offset = Math.floor(spare / 2) + (crop_rounding === "even" && spare % 4 === 3 ? 1 : 0);
  const scale = sourceSize / resizedSize;
  const blur = Math.max(scale, 1);
  return Array.from({ length: cropSize }, (_, index) => {
    const centre = (offset + index + 0.5) * scale;
    const first = Math.max(0, Math.round(centre - reach * blur));
    const length = Math.min(sourceSize, Math.round(centre + reach * blur)) - first;
    const weights = Float64Array.from({ length }, (_, step) => weight(Math.abs(first + step + 0.5 - centre) / blur));
    const total = weights.reduce((sum, value) => sum + value);
    return { first, weights: weights.map((value) => Math.round((value / total) * ONE)) };
  });
}

function mix({ first, weights }, values, start, stride) {
  let sum = 0;
  for (let step = 0; step < weights.length; step++) sum += weights[step] * values[start + (first + step) * stride];
  return Math.round(sum / ONE);
}
