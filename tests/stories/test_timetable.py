"""From the owner's timetable to the dorm group: a whole term, and then with real processes.

The term runs in this process, on a clock that the test sets, over the real bridge and OneBot.
"""

import csv
import io
import json
from datetime import date, datetime, timedelta

import openpyxl
from playwright.async_api import async_playwright

from qqbot.timetable import Timetables
from tests.clock import Clock
from tests.qq import *  # noqa: F403
from tests.qq import bridge_settings, pair
from tests.rota import Rota, part
from tests.standins import sites
from tests.standins.model import call, say
from tests.standins.napcat import GROUP, OTHER_GROUP
from tests.standins.pilot import act, fly, visit
from tests.standins.sites import Site
from tests.support import eventually, need

TERM = {
    "term_start": "2027-09-06",
    "period_times": ["8:00-8:45", "8:55-9:40", "10:00-10:45", "10:55-11:40", "14:00～14:45"],
    "courses": [
        {"name": "高数", "weekday": 1, "periods": "1-2节", "weeks": "1-8,10-16周", "room": "A101"},
        {"name": "物理", "weekday": 3, "periods": "5", "weeks": "1-16周(单)", "room": "B203"},
        {"name": "英语", "weekday": 3, "periods": "第3-4节", "weeks": "2-16双周"},
        {"name": "体育", "weekday": 5, "periods": "16:00-17:30", "weeks": "第3，4，5周，17周"},
    ],
    "holidays": [
        {"first": "2027-09-15", "last": "2027-09-15", "name": "中秋"},
        {"first": "2027-10-01", "last": "2027-10-07", "name": "国庆"},
    ],
    "swaps": [
        {"day": "2027-09-26", "follows": "2027-10-04"},
        {"day": "2027-10-09", "follows": "2027-10-06"},
    ],
}
# Written out from a calendar, with none of the product's arithmetic.
EXPECTED = {
    "08:00-09:40 高数 A101": "09-06 09-13 09-20 09-26 09-27 10-11 10-18 10-25 "
    "11-08 11-15 11-22 11-29 12-06 12-13 12-20",
    "10:00-11:40 英语": "09-29 10-13 10-27 11-10 11-24 12-08 12-22",
    "14:00-14:45 物理 B203": "09-08 09-22 10-09 10-20 11-03 11-17 12-01 12-15",
    "16:00-17:30 体育": "09-24 10-08 12-31",
}


async def test_a_whole_term_with_the_agents_pc_off(open_hub, open_bot, model, bot_model, napcat):
    settings, clock = bridge_settings(), Clock("2027-08-30 12:00")

    async def start_bot():
        bot = await open_bot(**settings["qqbot"], locale__timezone="UTC")
        clock.drive(part(bot, Timetables).book)
        return bot

    bot, owner = await start_bot(), await Rota(open_hub, model).open(**settings["pa"])
    owner.hub.start()
    await eventually(lambda: bot.link.connected)
    (card,) = await owner.ask("set_timetable", group=GROUP, **TERM)
    assert "Mon 08:00-09:40 高数 A101, weeks 1-4,6-8,10-16" in card.text
    assert "2027-10-01 – 2027-10-07: 国庆" in card.text
    assert not clock.books[0].live()
    await owner.tap(card, "Once")
    await eventually(clock.books[0].live)
    await owner.open(bridge__url=None, bridge__token=None)

    for number in range(135):
        if number % 40 == 39:
            bot = await start_bot()
        for time in ("20:59", "21:00", "21:30"):
            clock.jump(f"{date(2027, 8, 30) + timedelta(number)} {time}")
        await eventually(lambda bot=bot: not bot.sender.backlog())

    posts = [sent.text.splitlines() for sent in napcat.sent]
    days = [date(2027, 9, 6) + timedelta(number) for number in range(117)]
    assert [post[1][:10] for post in posts] == list(map(str, days))
    for day, post in zip(days, posts, strict=True):
        lessons = [lesson for lesson, dates in EXPECTED.items() if f"{day:%m-%d}" in dates]
        assert post[2:] == (lessons or ["No classes."]), day
    assert posts[20][1] == "2027-09-26 Sun, week 3 (the classes of Mon 2027-10-04)"
    assert {sent.chat for sent in napcat.sent} == {GROUP} and not bot_model.requests


async def test_from_the_portal_to_the_group_and_the_weekly_refresh(
    pa, qqbot, telegram, model, bot_model, napcat
):
    need("chromium")
    pair(pa, qqbot)
    today = datetime.now().date()
    monday = today - timedelta(today.weekday())
    physics = {"name": "大学物理", "weekday": 3, "periods": "14:00-15:40", "weeks": "1-16周"}

    async def ask_in(group):
        bot_model.script(call("classes", day=str(monday + timedelta(9))))
        await napcat.expect(
            reply_to=await napcat.say(napcat.mention, "周三下午有课吗", group=group)
        )
        return bot_model.requests[-1].last

    async with Site() as site:
        await qqbot.start()
        await pa.set(addresses__open=site.host).start()
        telegram.say(f"/secret portal {site.url}")
        telegram.say(sites.PASSWORD)
        await telegram.expect("Stored the secret")
        portal = f"{site.url}/portal"
        log_in = act(
            ("fill", "学号", sites.STUDENT), ("secret", "密码", "portal"), ("click", "登录")
        )
        first = {"term_start": str(monday), "group": str(GROUP)}
        fly(
            model,
            *(visit(portal), log_in, act(("click", "我的课表"))),
            call("set_timetable", courses=[physics | {"room": "B203"}], **first),
            call("refresh_timetable", portal=portal),
            say("Published."),
        )
        telegram.say(f"从 {portal} 读课表，发到宿舍群，每周更新")
        await telegram.tap(await telegram.expect("Act on"), "For this errand")
        await telegram.tap(await telegram.expect("Is this right?"), "Once")
        await telegram.tap(await telegram.expect("Set up this schedule?"), "Once")
        await telegram.expect("Published.")
        assert await model.expect("周三 | 大学物理 | B203")
        assert [m.file.count(b"BEGIN:VEVENT") for m in telegram.messages if m.file] == [16]
        await napcat.connected()

        async def arrived(room):
            return f"14:00-15:40 大学物理 {room}" in await ask_in(GROUP)

        await eventually(lambda: arrived("B203"))
        assert "no timetable" in await ask_in(OTHER_GROUP)

        same = call("set_timetable", courses=[physics | {"room": "B203"}])
        fly(model, visit(portal), act(("click", "我的课表")), same, call("stay_silent"))
        shown = len(telegram.messages)
        await pa.run("schedules", "run", 1)
        assert "It is unchanged." in model.requests[-1].last

        fly(model, call("set_timetable", courses=[physics | {"room": "C305"}]), say("Moved."))
        await pa.run("schedules", "run", 1)
        card = await telegram.expect("has changed")
        assert telegram.messages[shown] is card
        assert "− Wed 14:00-15:40 大学物理 B203" in card.text and await arrived("B203")
        await telegram.tap(card, "Once")
        await eventually(lambda: arrived("C305"))

    await pa.stop()
    assert await arrived("C305")
    assert not any("C305" in sent.text for sent in napcat.sent)
    stored = b"".join(path.read_bytes() for path in qqbot.home.rglob("*") if path.is_file())
    assert b"C305" in stored and sites.PASSWORD.encode() not in stored


async def test_the_refresh_logs_in_on_another_host_and_cannot_hide_an_expired_login(
    open_hub, model
):
    need("chromium")
    async with Site() as portal, Site() as sign_on:
        portal.pages["/"] = f"<script>location = '{sign_on.url}/portal'</script>"
        owner = await Rota(open_hub, model).open(
            addresses__open=json.dumps([portal.host, sign_on.host])
        )
        await owner.say(f"/secret portal {sign_on.url}")
        await owner.say("last-years-password")
        await owner.jump("2027-09-06 12:00")
        await owner.ask("set_timetable", **TERM)
        (card,) = await owner.ask("refresh_timetable", portal=portal.url, login_sites=[sign_on.url])
        assert "Sun 18:00, until 2027-12-31" in (await owner.tap(card, "Once"))[0].text

        log_in = act(
            ("fill", "学号", sites.STUDENT), ("secret", "密码", "portal"), ("click", "登录")
        )
        fly(
            model,
            visit(portal.url),
            act(("wait", None, "学号")),
            log_in,
            call("stay_silent"),
            say("密码失效了"),
        )
        (post,) = await owner.jump("2027-09-12 18:00")
        assert (post.text, post.buttons) == ("密码失效了", ())
        seen = model.requests[-1]
        assert "不正确" in seen.text and "Tell the owner why" in seen.last
        assert "last-years-password" not in seen.text
    await owner.jump("2027-09-19 18:00")
    assert "I have paused" in "".join(post.text for post in await owner.jump("2027-09-26 18:00"))


async def test_a_sheet_a_pdf_and_a_photo_reach_the_model_with_their_columns(
    pa, telegram, model, tmp_path
):
    cell = "大学物理\n1-15周(单)\nB203"
    grid = [["节次", "星期一", "星期二", "星期三"], ["3", "", "", cell], ["4", "", "", ""]]
    book = openpyxl.Workbook()
    for row in grid:
        book.active.append(row)
    book.active.merge_cells("D2:D3")
    book.save(workbook := io.BytesIO())
    csv.writer(text := io.StringIO()).writerows(grid)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=need("chromium"))
        page = await browser.new_page()
        await page.set_content(
            "<p>张三的课表<table border=1 style='border-collapse:collapse;white-space:pre'>"
            f"<tr><td>{'<td>'.join(grid[0])}<tr><td>3<td><td><td rowspan=2>{cell}"
            "<tr><td>4<td colspan=2>自习"
        )
        printed, photo = await page.pdf(), await page.screenshot(type="jpeg")
        await browser.close()
    row = json.dumps(grid[1], ensure_ascii=False)
    files = {
        "我的 课表.xlsx": (workbook.getvalue(), f'4,,,"{cell}"'),
        "课表.csv": (text.getvalue().encode("gbk"), f'3,,,"{cell}"'),
        "课表.pdf": (printed, f'{row}\n["4", "自习", "←", "↑"]'),
    }
    await pa.start()
    for name, (data, cells) in files.items():
        fly(model, call("read_file", path=f"inbox/{name}"), say(f"Read {name}"))
        telegram.send_document(data, name)
        await telegram.expect(f"Read {name}")
        assert any(cells in seen.last for seen in model.requests)
    assert await model.expect("张三的课表")

    course = {"name": "大学物理", "weekday": 3, "periods": "3-4", "weeks": "1-15周(单)"}
    first = {key: TERM[key] for key in ("term_start", "period_times")}
    fly(model, call("set_timetable", courses=[course], **first), say("Done."))
    telegram.send_photo(photo, "这是我的课表")
    await telegram.expect("Done.")
    assert "data:image/jpeg" in str((await model.expect("这是我的课表")).body)
    await telegram.expect("Wed 10:00-11:40 大学物理, weeks 1,3,5,7,9,11,13,15")
    assert [m.file.count(b"BEGIN:VEVENT") for m in telegram.messages if m.file] == [8]
