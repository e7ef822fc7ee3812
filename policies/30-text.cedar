// What the model may read and say. A scanner or scorer runs only where a policy reads its key.

@id("clean-prompts")
@stage("pre")
forbid (principal, action == Action::"model_call", resource)
when { context.injection || !context.secrets.isEmpty() };

// An alter grants nothing. Redacting, unlike denying, lets a conversation go on after
// one card number has entered its history.
@id("redact-cards")
@stage("pre")
@action("alter")
@alter_with("redact")
permit (principal, action == Action::"model_call", resource)
when { context.pii.containsAny(["credit_card", "iban", "us_ssn"]) };

// Each claim needs support in the block's sources, such as the results of source=True tools.
@id("grounded-answers")
@stage("post")
forbid (principal, action == Action::"model_call", resource)
when { context.groundedness.failed };

@id("clean-answers")
@stage("post")
forbid (principal, action == Action::"model_call", resource)
when { !context.secrets.isEmpty() || context.pii.containsAny(["credit_card", "us_ssn"]) };
