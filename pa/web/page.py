"""A downloaded page as Markdown. This runs in a child process."""

from pathlib import Path

from bs4 import UnicodeDammit

SHORT = 1_500
LINKS_OF_ARTICLE, LINKS_OF_INDEX = 25, 150
EMPTY = "[The page has no text of its own. If it needs scripts, use the browser.]"


def read(path: str, url: str, charset: str | None, is_html: bool) -> str:
    declared = [charset] if charset else []
    text = UnicodeDammit(Path(path).read_bytes(), declared, is_html=is_html).unicode_markup or ""
    return _markdown(text, url) if is_html and text.strip() else text


def _markdown(text: str, url: str) -> str:
    import lxml.html
    import trafilatura

    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True)
    tree = lxml.html.document_fromstring(text.encode(errors="replace"), parser)
    tree.make_links_absolute(url, handle_failures="discard")
    # A model drops a link's #part, and what is left would count as an address of its own making.
    tree.rewrite_links(lambda link: link.partition("#")[0])
    title = " ".join((tree.findtext(".//title") or "").split())
    links = {
        address: label[:80]
        for link in tree.iter("a")
        if (address := link.get("href", "")).startswith("http") and address != url
        if (label := " ".join(link.text_content().split()))
    }
    body = trafilatura.extract(
        tree, url, output_format="markdown", include_links=True, favor_recall=True
    )
    body = body or EMPTY
    # The extractor drops lists of links, which on an index or a notice board are the content.
    # Headlines are longer than the entries of a menu.
    others = [address for address in links if address not in body]
    most = LINKS_OF_INDEX if len(body) < SHORT else LINKS_OF_ARTICLE
    kept = set(sorted(others, key=lambda address: -len(links[address]))[:most])
    listing = "\n".join(f"- [{links[address]}]({address})" for address in others if address in kept)
    return "\n\n".join(filter(None, (title, body, listing and f"Other links:\n{listing}")))
