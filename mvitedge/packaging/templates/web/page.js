// The page around the classifier. Labels are users' text, so they are only ever set as textContent.

import { Classifier } from "./classifier.js";

const element = (id) => document.getElementById(id);
const counted = (count, one, many) => `${count} ${count === 1 ? one : many}`;
let classifier;
let shownPhoto;

/** Runs `work`, and puts what it returns, or its error, into the status line `id`. */
async function report(id, waiting, work) {
  const status = element(id);
  status.classList.remove("error");
  status.textContent = waiting;
  try {
    status.textContent = (await work()) ?? "";
  } catch (error) {
    status.classList.add("error");
    status.textContent = error.message ?? error;
  }
}

function row(template, label, detail) {
  const item = element(template).content.firstElementChild.cloneNode(true);
  item.querySelector(".label").textContent = label;
  item.querySelector(".detail").textContent = detail;
  return item;
}

async function classify(photo) {
  if (!photo || !classifier) return;
  await report("photo-status", "Looking…", async () => {
    const answers = await classifier.predict(photo);
    shownPhoto = photo;
    URL.revokeObjectURL(element("preview").src);
    element("preview").src = URL.createObjectURL(photo);
    element("preview").hidden = false;
    element("hint").hidden = true;
    element("answers").replaceChildren(
      ...answers.map(({ label, probability }) => {
        const item = row("answer", label, `${(100 * probability).toFixed(probability < 0.1 ? 1 : 0)}%`);
        item.querySelector(".bar i").style.width = `${100 * probability}%`;
        return item;
      }),
    );
  });
}

function showTaught() {
  const taught = [...classifier.taught];
  const own = taught.length ? `, and ${taught.length} of your own` : "";
  element("summary").textContent = `${counted(classifier.labels.length, "class", "classes")}${own}. Photos stay on this device.`;
  element("taught").replaceChildren(
    ...taught.map(([label, { count }]) => {
      const item = row("taught-class", label, counted(count, "photo", "photos"));
      item.querySelector("button").onclick = () => {
        if (!confirm(`Forget “${label}”?`)) return;
        classifier.forget(label);
        element("teach-status").textContent = "";
        showTaught();
        classify(shownPhoto);
      };
      return item;
    }),
  );
}

for (const input of [element("choose"), element("take")]) {
  input.onchange = () => classify(input.files[0]).then(() => (input.value = ""));
}
element("frame").ondragover = (event) => event.preventDefault();
element("frame").ondrop = (event) => {
  event.preventDefault();
  classify(event.dataTransfer.files[0]);
};

element("teach").onsubmit = async (event) => {
  event.preventDefault();
  const label = element("teach-label").value.trim();
  const photos = [...element("teach-photos").files];
  event.submitter.disabled = true;
  await report("teach-status", "Learning…", async () => {
    await classifier.teach(label, photos);
    element("teach").reset();
    showTaught();
    await classify(shownPhoto);
    return `Learned from ${counted(photos.length, "photo", "photos")}.`;
  });
  event.submitter.disabled = false;
};

element("time").onclick = async () => {
  element("time").disabled = true;
  await report("time-status", "Timing…", async () => {
    const samples = await classifier.time();
    const at = (share) => samples[Math.floor(share * samples.length)].toFixed(1);
    return `${at(0.5)} ms a photo (median of ${samples.length} runs); 90% within ${at(0.9)} ms.`;
  });
  element("time").disabled = false;
};

await report("photo-status", "Loading the model…", async () => {
  const loaded = await Classifier.load();
  if (!(await loaded.selfTest())) throw new Error("The self-test failed: this browser would give wrong answers.");
  classifier = loaded;
  element("teaching").hidden = !classifier.canLearn;
  element("controls").disabled = false;
  showTaught();
});
