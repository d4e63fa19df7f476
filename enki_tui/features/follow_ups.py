"""Repeats a call with new arguments when its tool asks (as for a redirect), so hooks and the gate check each hop."""

import json
from dataclasses import replace

from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.tool import CallContext, Outcome

_MOST_HOPS = 20


class FollowUps(Feature):
    """Runs the follow-up calls that a tool asks for, up to a limit."""

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        outcome = await proceed(context)
        for hop in range(1, _MOST_HOPS + 1):
            follow_up = outcome.follow_up
            if not follow_up or outcome.halt:
                return outcome
            call = replace(context.call, arguments=json.dumps(follow_up.arguments))
            if tool := follow_up.tool:
                call = replace(call, name=tool.name)
                context = replace(context, turn=replace(context.turn, tools={**context.turn.tools, tool.name: tool}))
            previous_text = outcome.text
            advice = "allow" if follow_up.is_answered else context.advice
            outcome = await proceed(replace(context, call=call, hop=hop, advice=advice))
            if outcome.status == "denied":
                return replace(outcome, text=f"{previous_text}\n{outcome.text}")
        return Outcome(f"Gave up after {_MOST_HOPS} hops. {outcome.text}", "failed") if outcome.follow_up else outcome
