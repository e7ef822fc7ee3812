// Limits on tools. An amount that is missing, or is not a number, is denied too.

@id("refund-range")
forbid (principal, action == Action::"tool_call", resource == Tool::"refund")
when { context.args.amount <= 0 || context.args.amount > 1000 };

// Held for a person. A refund above the range stays a plain denial.
@id("large-refund")
@action("review")
@review_reason("Refund above 100")
forbid (principal, action == Action::"tool_call", resource == Tool::"refund")
when { context.args.amount > 100 };

// Without @stage this covers both what goes into any tool and what comes back.
@id("no-secrets-through-tools")
forbid (principal, action == Action::"tool_call", resource)
when { !context.secrets.isEmpty() };
