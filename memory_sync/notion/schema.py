"""The sync's tables, apart from its code, which a starting hub does not import."""

MIGRATIONS = [
    """CREATE TABLE notion_links (
        key TEXT PRIMARY KEY, place TEXT NOT NULL, page TEXT NOT NULL, live INTEGER NOT NULL,
        body BLOB NOT NULL);
    CREATE INDEX notion_links_by_page ON notion_links (page);
    CREATE TABLE notion_queue (
        key TEXT PRIMARY KEY, rank REAL NOT NULL, look INTEGER NOT NULL,
        due REAL NOT NULL DEFAULT 0, refused INTEGER NOT NULL DEFAULT 0);
    CREATE INDEX notion_queue_by_rank ON notion_queue (rank);
    CREATE TABLE notion_days (day TEXT PRIMARY KEY);
    CREATE TABLE notion_results (
        ref TEXT PRIMARY KEY, project TEXT NOT NULL, heading TEXT NOT NULL, text TEXT NOT NULL);
    CREATE TABLE notion_blocks (
        page TEXT NOT NULL, ref TEXT NOT NULL, print TEXT NOT NULL, block TEXT NOT NULL,
        PRIMARY KEY (page, ref))"""
]
