from tests.chaos.nats_line import frames, is_acknowledgement

ACKNOWLEDGEMENT = b"PUB $JS.ACK.S.c.1.2.3.4.0  0\r\n\r\n"
FRAMES = [
    b"PING\r\n",
    ACKNOWLEDGEMENT,
    b"PUB $JS.ACK.S.c.1.2.3.4.0  4\r\n+WPI\r\n",
    b"HPUB skybus.log.chunk inbox.7 12 44\r\nNATS/1.0\r\n\r\n" + ACKNOWLEDGEMENT + b"\r\n",
    b"PUB skybus.sig.log.1  0\r\n\r\n",
]


def test_frames_are_found_wherever_the_stream_is_split():
    stream = b"".join(FRAMES)
    for split in range(len(stream)):
        first, rest = frames(stream[:split])
        second, rest = frames(rest + stream[split:])
        assert (first + second, rest) == (FRAMES, b"")


def test_only_an_acknowledgement_is_taken_for_one():
    assert list(filter(is_acknowledgement, FRAMES)) == [ACKNOWLEDGEMENT]
