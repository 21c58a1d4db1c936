"""A stock Faust agent that takes an event at a time. It keeps no checkpoints and publishes nothing."""

import sys
import uuid

import cpu_timer
import faust

handler = cpu_timer.create_handler()
app = faust.App(f"baseline-{uuid.uuid4().hex}", broker=f"kafka://{cpu_timer.BROKER}", web_enabled=False)


@app.agent(app.topic(cpu_timer.TOPIC, value_serializer="raw", key_serializer="raw"))
async def score_frames(stream):
    async for event in stream.events():
        handler.handle([event.message])
        cpu_timer.count_frames(1)


sys.argv[1:] = []
faust.Worker(app, quiet=True, loglevel="error").execute_from_commandline()
