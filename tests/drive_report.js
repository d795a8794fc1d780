// Appended to a report by test_reports.py. Opens every view, counts its colored pixels, and drags the last one.
(async () => {
  const sleep = () => new Promise((resolve) => setTimeout(resolve, 50));
  const plot = document.getElementById("plot");
  const results = { views: {}, errors: [] };
  addEventListener("error", (event) => results.errors.push(event.message));
  addEventListener("securitypolicyviolation", (event) => results.errors.push(event.blockedURI));

  function countPixels() {
    const scene = plot._fullLayout.scene._scene.glplot;
    scene.redraw();
    const { gl } = scene;
    const bytes = new Uint8Array(4 * gl.drawingBufferWidth * gl.drawingBufferHeight);
    gl.readPixels(0, 0, gl.drawingBufferWidth, gl.drawingBufferHeight, gl.RGBA, gl.UNSIGNED_BYTE, bytes);
    const counts = { red: 0, blue: 0, green: 0 };
    for (let i = 0; i < bytes.length; i += 4) {
      const [red, green, blue] = bytes.subarray(i, i + 3);
      counts.red += red > blue + 60;
      counts.blue += blue > red + 60;
      counts.green += green > Math.max(red, blue) + 15;
    }
    return counts;
  }

  async function openView(button) {
    delete document.body.dataset.currentView;
    button.click();
    while (!document.body.dataset.currentView) await sleep();
    results.views[document.body.dataset.currentView] = countPixels();
  }

  while (!document.body.dataset.currentView) await sleep();
  for (const button of document.querySelectorAll("nav > button")) {
    await openView(button);
    for (const step of [...document.querySelectorAll("#steps button")].slice(1)) await openView(step);
  }

  const getEye = () => plot._fullLayout.scene._scene.getCamera().eye;
  results.eyes = [getEye()];
  const canvas = plot.querySelector("#scene canvas");
  const { left, top } = canvas.getBoundingClientRect();
  for (const [type, x, buttons] of [["mousedown", 100, 1], ["mousemove", 150, 1], ["mousemove", 250, 1], ["mouseup", 250, 0]]) {
    canvas.dispatchEvent(new MouseEvent(type, { clientX: left + x, clientY: top + 150, buttons, bubbles: true }));
    await sleep();
  }
  results.eyes.push(getEye());
  results.barCount = document.querySelectorAll("#histogram .point").length;
  results.title = document.querySelector("h1").textContent;
  results.requests = performance.getEntriesByType("resource").map((entry) => entry.name);
  document.body.replaceChildren(Object.assign(document.createElement("output"), { textContent: JSON.stringify(results) }));
})();
