"""Tavily, Brave, SearXNG and a transcription endpoint, as routes of a local `Site`."""

from aiohttp import web

KEY = "dummy-service-key"


class Services:
    def __init__(self, site):
        self.hits = [("Title", f"{site.url}/help", "A <strong>snippet</strong> &amp; more")]
        self.words = "明天八点叫我"
        self.searches, self.recordings, self.statuses = [], [], []
        """`statuses` are answered first, one for each request."""
        site.pages["/search"] = site.pages["/res/v1/web/search"] = self._search
        site.pages["/v1/audio/transcriptions"] = self._transcribe

    async def _search(self, request):
        posted, brave = request.method == "POST", request.path != "/search"
        self.searches.append(await request.json() if posted else dict(request.query))
        if self.statuses:
            return web.Response(status=self.statuses.pop(0), text="PLANTED")
        if posted:
            admitted = request.headers.get("Authorization") == f"Bearer {KEY}"
        elif brave:
            admitted = request.headers.get("X-Subscription-Token") == KEY
        else:
            admitted = request.query.get("format") == "json"
        if not admitted:
            return web.Response(status=401)
        fields = ("title", "url", "description" if brave else "content")
        found = {"results": [dict(zip(fields, hit, strict=True)) for hit in self.hits]}
        return web.json_response({"web": found} if brave else found)

    async def _transcribe(self, request):
        form = await request.post()
        if self.statuses or request.headers.get("Authorization") != f"Bearer {KEY}":
            return web.Response(status=self.statuses.pop(0) if self.statuses else 401)
        if not (form["model"] and form["file"].filename.endswith((".ogg", ".mp3", ".wav"))):
            return web.Response(status=400)
        with form["file"].file as file:
            self.recordings.append(file.read())
        return web.json_response({"text": self.words, "usage": {"type": "duration", "seconds": 30}})
