#!/bin/bash
# Makes a package named `tool` for npm and one for Python, in the working folder.
mkdir -p package/.vscode tool-1.0.dist-info
echo '{"name": "tool", "version": "1.0.0"}' >package/package.json
echo 'module.exports = "installed"' >package/index.js
echo '{}' >package/.vscode/settings.json
tar -czf tool-1.0.0.tgz package
echo 'print("installed")' >tool.py
printf 'Metadata-Version: 2.1\nName: tool\nVersion: 1.0\n' >tool-1.0.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >tool-1.0.dist-info/WHEEL
printf '%s,,\n' tool.py tool-1.0.dist-info/{METADATA,WHEEL,RECORD} >tool-1.0.dist-info/RECORD
zip -qr tool-1.0-py3-none-any.whl tool.py tool-1.0.dist-info
rm -r package tool.py tool-1.0.dist-info
