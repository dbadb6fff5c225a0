// Keeps /hold?mi=N alive on the heap, and answers with the heap's limit in MiB.
const http = require('node:http');
const v8 = require('node:v8');

let held = [];
process.on('SIGTERM', () => process.exit(0));
http.createServer((request, response) => {
  const url = new URL(request.url, 'http://localhost');
  if (url.pathname === '/hold') {
    held = [];
    for (let i = 0; i < url.searchParams.get('mi'); i++) held.push(new Array(1 << 17).fill(0.5));
  }
  response.end(String(Math.floor(v8.getHeapStatistics().heap_size_limit / 2 ** 20)));
}).listen(8080);
