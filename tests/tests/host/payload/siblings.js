// Asks for each path on standard input, all over one HTTP/2 connection, and prints how each stream ends.
const connection = require("http2").connect("https://api.example");

require("readline")
  .createInterface({ input: process.stdin })
  .on("line", (path) => {
    let outcome = "reset";
    connection
      .request({ ":path": path })
      .on("response", (headers) => (outcome = headers[":status"]))
      .on("error", () => (outcome = "reset"))
      .on("close", () => console.log(path, outcome))
      .resume();
  })
  .on("close", () => connection.close());
