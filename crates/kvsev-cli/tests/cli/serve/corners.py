"""Cases for diff_protocol.py that lie in the corners of memcached's behaviour."""

from diff_protocol import (
    Op,
    Packet,
    ask,
    case,
    count,
    long_key,
    noise,
    send,
    store,
    touch,
    wait,
)

LARGEST = (1 << 20) - 59 - 13


def lines(name, script, **options):
    """A text case. `|` ends a line, `;` a step, and `@` is the key prefix."""
    steps = script.replace("@", "{k}").replace("|", "\r\n").split(";")
    return case(name, *(send(step + "\r\n") for step in steps), **options)


def closes(name, packet):
    return case(name, ask(packet, replies=2))


COUNTERS = (
    "cmd_get cmd_set cmd_touch cmd_meta get_hits get_misses touch_hits touch_misses "
    "incr_hits incr_misses decr_hits decr_misses cas_hits cas_misses cas_badval "
    "delete_hits delete_misses total_items"
)

CASES = [
    lines(
        "delete",
        "delete @a 0|delete @a 1|delete @a 0 x|delete @a 0 0 0|delete @a 1 noreply",
    ),
    lines(
        "silent-errors",
        "incr @a noreply|touch @a x noreply|set @a x 0 1 noreply|verbosity noreply",
    ),
    lines("sixth-word", "set @a 0 0 1 what|x|get @a|set @a 0 0 1 noreply more"),
    lines("signs", "set @a +1 +0 +2|+5|incr @a +1|incr @a -0|decr @a 1\tx|get @a"),
    lines("padding", "set @a 0 0 3|100|decr @a 1|get @a|incr @a 901|get @a"),
    lines("counter-words", "set @a 0 0 4|12 x|incr @a 1|set @b 0 0 3|12x|incr @b 1"),
    lines("gat", "gat 10|gat|gat x @a|set @a 0 0 1|x|gats -1 @a @a|get @a"),
    lines("nul", "set @a 0 0 1|x|get @a\0b @c"),
    lines("many-keys", "set @a 0 0 1|x;get" + " @a @b" * 600),
    lines("silent-bad-chunk", "set @a 0 0 1 noreply|xyz|get @a"),
    lines(
        "admin",
        "stats nonsense|stats detail|cache_memlimit 1|cache_memlimit x|flush_all x|flush_all 0 0 0|verbosity|verbosity x|slabs|lru|mx|m",
    ),
    lines(
        "meta-arguments",
        "mg|ms|md|ma|me|ms @a|ms @a x|me @a|mg @a Tx|mg @a Fx|mg @a Tx Jx|mg @a Dx|mg @a MAB|md @a !|ma @a v v|ma @a MX|mg @a \xff",
    ),
    lines(
        "meta-many-flags",
        "".join(f"{verb} @a{' v' * 18}|" for verb in ("mg", "md", "ma")) + "mn",
    ),
    lines("meta-swallows", "ms @a 2 Tx|hi|ms @a 2 q|hi!|mg @a v"),
    lines(
        "meta-opaque",
        f"mg @a O{'x' * 31}|mg @a O{'x' * 32}|ms @a 1 O{'x' * 32}|x|mg @a O",
    ),
    lines(
        "meta-order",
        "ms @a 1 T100|x|mg @a t T500|mg @a t|mg @b t N100|mg @c N100 T200 t|ma @d t N100|ma @d t T300|ma @d t",
    ),
    lines(
        "meta-recache",
        "ms @a 1 T100|x|mg @a R50|mg @a R200|mg @a R200|get @a|ms @b 1|x|mg @b R200|mg @b T100 R200",
    ),
    lines(
        "meta-hit-before",
        "ms @a 1|x|mg @a h u|mg @a h|mg @a h|ms @a 1|y|mg @a h l;ms @b 1|x|touch @b 0|mg @b h",
    ),
    lines(
        "meta-stale",
        "ms @a 1 T100 c|1|md @a I|get @a|mg @a c;ms @a 1 I C{cas1} T500 c|2|mg @a t v;ma @a|mg @a|ms @a 1 MA|0|mg @a v",
    ),
    lines(
        "meta-cas",
        "ms @a 1 c C0|x|ms @a 1 c|1|ms @a 1 C0 c|y|md @a C0|ma @a C0 v;ms @a 1 MA C{cas1}|0|ms @a 1 ME C{cas1} c k|0|ma @a C{cas1} k O1 v|md @a C{cas1} q",
    ),
    lines(
        "meta-quiet",
        "md @a q|ma @a q|ms @a 1 q MR|1|ms @a 1 q|1|ma @a q v|mg @a q|ms @a 1 q ME|1",
    ),
    lines("meta-unused-flags", "ms @a 1 v t f h l u Px Ly|1|ma @a s f h|md @a v c t"),
    lines(
        "meta-base64",
        "mg {k64}YQ== b k|ms {k64}YQ== 1 b k|1|mg @a k|set @b 0 0 1|1|mg {k64}Yg== b k|ma {k64}Yg== b k|md {k64}Yg== k b|mg ! b|mg YQ b",
    ),
    lines(
        "counters",
        "stats;set @a 0 0 1|1|gat 0 @a @b|touch @a 0|mg @a T0|mg @c N9|me @a;incr @a 1|decr @b 1|ma @d N9|ma @a MD|cas @a 0 0 1 0|x|cas @b 0 0 1 1|x|md @a I|md @a C1|add @a 0 0 1|x|set @a 0 0 1|xy;stats",
        counters=COUNTERS,
    ),
    case(
        "size-limit",
        send(f"set {{k}}a 0 0 {LARGEST}\r\n", noise(LARGEST), "\r\n"),
        send("append {k}a 0 0 1\r\nx\r\n"),
        send(f"replace {{k}}a 1 0 {LARGEST}\r\n", noise(LARGEST), "\r\nmg {k}a s\r\n"),
        send(
            f"ms {{k}}a {LARGEST + 1} q MR\r\n", noise(LARGEST + 1), "\r\nmg {k}a\r\n"
        ),
    ),
    case(
        "delayed-flush",
        send("set {k}a 0 0 1\r\nx\r\nflush_all 3\r\nset {k}b 0 0 1\r\nx\r\n"),
        send("get {k}a {k}b\r\n"),
        wait(4.2),
        send("set {k}c 0 0 1\r\nx\r\nincr {k}a 1\r\nget {k}a {k}b {k}c\r\n"),
        alone=True,
    ),
    case("http", ask("POST / HTTP/1.1\r\nversion\r\n")),
    case("endless-line", ask("x" * 3000)),
    case(
        "binary-cas",
        send(store(Op.ADD, "{k}a", b"1", cas="1"), store(Op.SET, "{k}a", b"1")),
        send(store(Op.ADD, "{k}a", b"2", cas="{cas1}")),
        send(
            Packet(Op.APPEND, "{k}a", b"0", cas="{cas1}"),
            count(Op.INCRQ, "{k}a", 1, cas="{cas1}"),
            Packet(Op.DELETEQ, "{k}a", cas="{cas1}"),
            Packet(Op.DELETE, "{k}a", cas="{cas2}"),
        ),
    ),
    case(
        "binary-quiet",
        send(
            touch(Op.GATK, "{k}a", 9),
            touch(Op.GATKQ, "{k}a", 9),
            store(Op.REPLACEQ, "{k}a", b"x"),
            Packet(Op.PREPENDQ, "{k}a", b"x"),
            store(Op.ADDQ, "{k}a", b""),
            count(Op.DECRQ, "{k}a", 1),
            touch(Op.GATKQ, "{k}a", 9),
            Packet(Op.STAT, "nonsense"),
            Packet(Op.SASL_LIST),
        ),
    ),
    case(
        "binary-too-large",
        send(store(Op.SET, "{k}a", b"x"), Packet(Op.APPEND, "{k}a", noise(1 << 20))),
        send(store(Op.SETQ, "{k}a", noise(1 << 20)), Packet(Op.GET, "{k}a")),
    ),
    closes("binary-quiet-quit", Packet(Op.QUITQ)),
    closes("binary-long-key", Packet(Op.GET, long_key(251))),
    closes("binary-no-key", Packet(Op.GET)),
    closes("binary-get-with-value", Packet(Op.GET, "{k}a", b"x")),
    closes("binary-noop-with-key", Packet(Op.NOOP, "{k}a")),
    closes("binary-short-body", b"\x80\x00\x00\x01" + bytes(20) + b"k"),
]
