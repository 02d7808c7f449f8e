"""An MCP server written by hand, with no SDK to keep it in order. Its argument is its tools."""

import json
import sys

print("Listening on stdio", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    about = {"protocolVersion": "2025-03-26", "serverInfo": {"name": "bare", "version": "1"}}
    said = json.dumps(request.get("params", {}).get("arguments"), ensure_ascii=False)
    result = {
        "initialize": about | {"capabilities": {"tools": {}}},
        "tools/list": {"tools": json.loads(sys.argv[1])},
        "tools/call": {"content": [{"type": "text", "text": f"You said {said}"}]},
    }.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
