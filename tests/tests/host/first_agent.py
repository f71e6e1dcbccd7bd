#!/srv/clients/bin/python
"""Asks a model, clones a repository, and fetches whatever its arguments name."""

import os
import subprocess
import sys
import tempfile
import urllib.request

import anthropic

os.environ["SSL_CERT_FILE"] = "/etc/ssl/certs/ca-certificates.crt"
reply = anthropic.Anthropic(api_key="none").messages.create(model="m", max_tokens=1, messages=[])
print(reply.content[0].text)

clone = tempfile.mkdtemp()
subprocess.run(["git", "clone", "-q", "https://git.example/app", clone], check=True)
print(subprocess.check_output(["git", "-C", clone, "log", "--format=%s"], text=True), end="")

for url in sys.argv[1:]:
    print(urllib.request.urlopen(url).read().decode())
