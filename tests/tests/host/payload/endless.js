// An HTTP/2 server whose responses never end: `endless.js PEM ADDRESS`. It keeps printing how many pieces it has sent.
const pem = require("fs").readFileSync(process.argv[2]);
const piece = Buffer.alloc(1 << 16);
let sent = 0;

function answer(_request, response) {
  response.write(piece, (error) => {
    sent++;
    if (!error) answer(_request, response);
  });
}

require("http2")
  .createSecureServer({ cert: pem, key: pem, maxSessionMemory: 1000 }, answer)
  .listen(443, process.argv[3], () => {
    console.log("ready");
    setInterval(() => console.log(sent), 500);
  });
