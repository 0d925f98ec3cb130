"""Answers prompts with Transformers alone, so with no transfer: transformers_server.py MODEL PORT

It takes the requests of SGLang's /generate, and gives the most likely tokens.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply({})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = tokenizer(request["text"], return_tensors="pt")
        tokens = model.generate(**prompt, do_sample=False, max_new_tokens=request["sampling_params"]["max_new_tokens"])
        length = prompt.input_ids.shape[1]
        self.reply({"text": tokenizer.decode(tokens[0, length:], skip_special_tokens=True), "prompt_tokens": length})

    def reply(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


HTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
