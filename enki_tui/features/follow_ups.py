"""Makes a call again with the arguments that its tool asks for, so that hooks, rules and the gate judge each hop."""

import json
from dataclasses import replace

from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.tool import CallContext, Outcome

_MOST_HOPS = 20


class FollowUps(Feature):
    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        outcome = await proceed(context)
        for hop in range(1, _MOST_HOPS + 1):
            if not (again := outcome.follow_up) or outcome.halt:
                return outcome
            call, why = replace(context.call, arguments=json.dumps(again.arguments)), outcome.text
            advice = "allow" if again.is_answered else context.advice
            outcome = await proceed(replace(context, call=call, hop=hop, advice=advice))
            if outcome.status == "denied":
                return replace(outcome, text=f"{why}\n{outcome.text}")
        return Outcome(f"Gave up after {_MOST_HOPS} hops. {outcome.text}", "failed") if outcome.follow_up else outcome
