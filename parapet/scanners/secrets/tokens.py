"""Tokens that a vendor marks with a prefix or another fixed part.

Lengths are lower bounds where the prefix is distinctive, since vendors lengthen their tokens. A format
only has to recognise a token: the finding runs on for as long as the token does.

Few vendors publish their formats, so most come from the rule sets of Kingfisher and Betterleaks. These could
not be confirmed there or in a vendor's docs, and rest on other public code: the forms of Apify, E2B,
Firecrawl, Neon, Together and Weights & Biases, OpenAI's `sk-service-`, Google's `1//0`, Figma's other than
`figd_`, GitLab's `glwt-`, Buildkite's `bkjat_` and `bktx_`, and workflow URLs.

No token is tried against its vendor, so a revoked one is a finding too. Other vendors' `sk-` keys are
reported as `openai_api_key`, and any Power Automate or Logic Apps workflow as `teams_webhook`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from parapet.scanners.engine import compiled
from parapet.scanners.rule import ScanRule, Span

_ALNUM, _HEX, _URL64, _BASE64 = "[A-Za-z0-9]", "[0-9a-fA-F]", r"[\w-]", "[A-Za-z0-9+/]"
_UUID = rf"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"

#: A kind, a pattern, and a gate where the pattern's start is not distinctive.
_FORMATS: tuple[tuple[str, ...], ...] = (
    # Cloud and infrastructure
    ("aws_access_key", r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b"),
    ("aws_bedrock_key", rf"(?:ABSK|bedrock-api-key-){_BASE64}{{100,}}=*"),
    ("alibaba_access_key", rf"LTAI{_ALNUM}{{12,20}}\b"),
    ("azure_client_secret", r"[\w~.]{3}\dQ~[\w~.-]{31,34}", r"\dQ~"),
    ("azure_key", rf"{_ALNUM}{{52}}JQQJ9[9DH]{_ALNUM}{{26,}}", "JQQJ9"),
    ("cloudflare_token", rf"cf(?:k|ut|at)_{_ALNUM}{{40,}}"),
    ("databricks_token", rf"dapi{_HEX}{{32,}}"),
    ("digitalocean_token", rf"do[por]_v1_{_HEX}{{64,}}"),
    (
        "doppler_token",
        rf"dp\.(?:pt|st|sa|said|ct|scim|audit)\.(?:[\w-]{{2,35}}\.)?{_ALNUM}{{40,}}",
        r"dp\.[psca]",
    ),
    ("dynatrace_token", r"dt0[a-z]\d\d\.[A-Za-z0-9]{24}\.[A-Za-z0-9]{64}"),
    ("flyio_token", rf"fo1_{_URL64}{{43,}}"),
    ("flyio_token", r"fm[12][ar]?_[\w+/-]{100,}=*"),
    ("google_api_key", rf"AIza{_URL64}{{35,}}"),
    ("google_api_key", rf"AQ\.A{_URL64}{{40,}}"),
    ("google_oauth_secret", rf"GOCSPX-{_URL64}{{24,}}"),
    ("google_oauth_token", rf"ya29\.(?:[a-z]\.)?{_URL64}{{20,}}"),
    ("google_oauth_token", rf"1//0{_URL64}{{40,}}"),
    ("grafana_token", rf"glsa_{_ALNUM}{{32}}_{_HEX}{{8}}"),
    ("grafana_token", rf"glc_{_BASE64}{{32,}}=*"),
    ("grafana_token", rf"eyJrIjoi{_ALNUM}{{43}}iLCJuIjoi{_BASE64}+=*"),  # {"k":"…","n":"…
    ("heroku_token", rf"HRKU-{_URL64}{{36,}}"),
    ("neon_api_key", rf"napi_{_ALNUM}{{48,}}"),
    ("neon_password", rf"npg_{_ALNUM}{{12}}\b"),
    ("netlify_token", rf"nf[pcoub]_{_ALNUM}{{36,}}"),
    ("new_relic_key", rf"NR(?:AK|AA|II|IQ)-{_URL64}{{27,}}"),
    ("onepassword_token", rf"ops_eyJ{_BASE64}{{100,}}=*"),
    ("planetscale_token", r"pscale_(?:tkn|pw|oauth)_[\w=.-]{31,}[\w=-]"),
    ("posthog_api_key", rf"ph[xsar]_{_ALNUM}{{40,}}"),
    ("pulumi_token", rf"pul-{_HEX}{{40,}}"),
    ("sentry_token", r"sntry[su]_[\w+/=]{60,}"),
    ("supabase_key", rf"sbp_{_ALNUM}{{40,}}"),
    ("supabase_key", rf"sb_secret_{_URL64}{{30,}}"),
    ("tailscale_key", rf"tskey-(?:api|auth|client|scim|webhook)-{_URL64}{{24,}}"),
    ("terraform_token", rf"{_ALNUM}{{14}}\.atlasv1\.[\w=-]{{60,}}", r"\.atlasv1\."),
    ("vault_token", rf"hv[sbr]\.{_URL64}{{24,}}"),
    ("vercel_token", rf"vc[piark]_{_ALNUM}{{50,}}"),
    # AI
    ("anthropic_api_key", rf"sk-ant-{_URL64}{{24,}}"),
    ("apify_token", rf"apify_api_{_ALNUM}{{30,}}"),
    ("browserbase_api_key", rf"bb_(?:live|test)_{_URL64}{{27,}}"),
    ("cerebras_api_key", rf"csk-{_ALNUM}{{40,}}"),
    ("e2b_api_key", rf"e2b_{_HEX}{{40,}}"),
    ("elevenlabs_api_key", rf"sk_{_HEX}{{48,}}"),
    ("firecrawl_api_key", rf"fc-{_HEX}{{32}}\b"),
    ("fireworks_api_key", rf"fw_{_ALNUM}{{24}}\b"),
    ("groq_api_key", rf"gsk_{_ALNUM}{{48,}}"),
    ("huggingface_token", rf"(?:hf|api_org)_{_ALNUM}{{30,}}"),
    ("jina_api_key", rf"jina_{_HEX}{{8}}{_URL64}{{48,}}"),
    ("langfuse_secret_key", rf"sk-lf-{_UUID}"),
    ("langsmith_api_key", rf"lsv2_(?:pt|sk)_{_ALNUM}{{32}}_{_ALNUM}{{10}}"),
    ("llamacloud_api_key", rf"llx-{_ALNUM}{{44,}}"),
    ("nvidia_api_key", rf"nvapi-{_URL64}{{60,}}"),
    ("openai_api_key", rf"sk-(?:proj|svcacct|admin|None)-{_URL64}{{20,}}"),
    ("openai_api_key", rf"sk-{_ALNUM}{{20,}}"),
    ("openai_api_key", rf"sk-service-{_URL64}+T3BlbkFJ{_URL64}+", "sk-service-"),
    ("openrouter_api_key", rf"sk-or-v1-{_ALNUM}{{60,}}"),
    ("perplexity_api_key", rf"pplx-{_ALNUM}{{40,}}"),
    ("pinecone_api_key", r"pcsk_\w{50,}"),
    ("replicate_token", rf"r8_{_ALNUM}{{35,}}"),
    ("runpod_api_key", rf"rpa_{_ALNUM}{{44,}}"),
    ("tavily_api_key", rf"tvly-(?:dev-|prod-)?{_ALNUM}{{30,}}"),
    ("together_api_key", rf"tgp_v1_{_URL64}{{40,}}"),
    ("wandb_api_key", r"wandb_v1_\w{70,}"),
    ("xai_api_key", rf"xai-{_ALNUM}{{60,}}"),
    # Code hosting, packages and builds
    ("artifactory_token", rf"(?:AKCp|cmVmdGtu){_ALNUM}{{56,}}"),
    ("atlassian_token", r"AT[AC]TT3[\w=-]{100,}"),
    ("bitbucket_token", rf"ATBB{_ALNUM}{{28,}}"),
    ("buildkite_token", rf"bk(?:ua|a[ajr]|ct|p[st]|pat|jat|tx)_{_URL64}{{40,}}"),
    ("circleci_token", r"CCI(?:PAT|PRJ)_\w{50,}"),
    ("docker_token", rf"dckr_[po]at_{_URL64}{{27,}}"),
    ("github_token", rf"gh[pousr]_{_ALNUM}{{30,}}"),
    ("github_token", rf"ghs_\d+_{_URL64}{{10,}}\.{_URL64}+\.{_URL64}+"),
    ("github_token", r"github_pat_\w{36,}"),
    ("gitlab_token", rf"gl(?:pat|dt|rtr?|cbt|ptt|ft|imt|agent|oas|soat|ffct|wt)-{_URL64}{{20,}}"),
    ("gitlab_token", rf"GR1348941{_URL64}{{20,}}"),
    ("npm_token", rf"npm_{_ALNUM}{{36,}}"),
    ("nuget_api_key", r"oy2[a-z0-9]{43}\b"),
    ("postman_api_key", rf"PMAK-{_HEX}{{24}}-{_HEX}{{34}}"),
    ("pypi_token", rf"pypi-AgE{_URL64}{{50,}}"),
    ("rubygems_api_key", rf"rubygems_{_HEX}{{48}}"),
    ("sonar_token", rf"sq[uap]_{_HEX}{{40}}"),
    # Payments and commerce
    ("braintree_token", r"access_token\$(?:production|sandbox)\$[a-z0-9]{16}\$[a-f0-9]{32}"),
    ("plaid_token", rf"access-(?:sandbox|development|production)-{_UUID}"),
    ("razorpay_key", rf"rzp_live_{_ALNUM}{{14,}}"),
    ("shopify_token", rf"shp(?:at|ca|pa|ss)_{_ALNUM}{{32,}}"),
    ("square_token", rf"sq0(?:atp|csp)-{_URL64}{{22,}}"),
    ("square_token", rf"EAAA{_URL64}{{59}}(?:\w\b|-\B)"),
    ("stripe_key", rf"[sr]k_(?:live|test|prod|org(?:_live|_test)?)_{_ALNUM}{{16,}}"),
    ("stripe_webhook_secret", rf"whsec_{_BASE64}{{24,}}=*"),
    # Chat, mail and work
    ("airtable_token", rf"pat{_ALNUM}{{14}}\.{_HEX}{{64}}", rf"\.{_HEX}{{12}}"),
    ("brevo_api_key", rf"x(?:key|smtp)sib-{_HEX}{{64}}-{_ALNUM}{{16}}"),
    ("discord_token", rf"[MNO]{_URL64}{{23,27}}\.{_URL64}{{6}}\.{_URL64}{{27,}}", r"\.[\w-]{6}\.[\w-]{24}"),
    ("discord_webhook", rf"https://(?:\w+\.)?discord(?:app)?\.com/api/webhooks/\d+/{_URL64}{{30,}}"),
    ("dropbox_token", rf"sl\.(?:u\.)?{_URL64}{{130,}}"),
    ("figma_token", rf"fig(?:[dp]|[uo][rh]?)_{_URL64}{{40,}}"),
    ("hubspot_token", rf"pat-(?:na|eu|ap)\d-{_UUID}"),
    ("linear_api_key", rf"lin_(?:api|oauth)_{_ALNUM}{{40,}}"),
    ("mailchimp_api_key", rf"{_HEX}{{32}}-us\d\d?\b", r"-us\d"),
    ("mailgun_api_key", r"key-[a-z0-9]{32}\b"),
    ("mapbox_token", rf"sk\.eyJ{_URL64}{{20,}}\.{_URL64}{{20,}}"),
    ("meta_token", rf"EAA[B-Z]{_ALNUM}{{90,}}"),
    ("notion_token", rf"(?:ntn|secret)_{_ALNUM}{{43,}}"),
    ("resend_api_key", rf"re_{_ALNUM}{{8}}_{_ALNUM}{{24}}\b"),
    ("sendgrid_api_key", rf"SG\.{_URL64}{{20,24}}\.{_URL64}{{39,}}"),
    ("slack_token", r"(?:xoxe\.)?(?:xox[abceoprs]|xapp|xwfp)-\d[A-Za-z0-9-]{14,}"),
    ("slack_token", r"xoxd-[\w+/%-]{60,}"),
    (
        "slack_webhook",
        r"https://hooks\.slack(?:-gov)?\.com/(?:services|workflows|triggers)/[A-Za-z0-9/]{30,}",
    ),
    (
        "teams_webhook",
        r"https://(?:[\w-]+\.webhook|outlook)\.office(?:365)?\.com/webhook(?:b2)?/[\w@/-]{60,}",
    ),
    (
        "teams_webhook",
        r"https://[\w.-]+\.(?:logic\.azure|api\.powerplatform)\.com[:/][\w/%?&;=.-]+[?&;]sig=[\w%-]{40,}",
        r"\bsig=",
    ),
    (
        "telegram_bot_token",
        rf"(?:bot)?\d{{8,10}}:(?:AA{_URL64}{{32,}}|{_URL64}{{34}}(?:\w\b|-\B))",
        r"\d{8}:[\w-]{8}",
    ),
    ("twilio_api_key", rf"SK{_HEX}{{32}}\b"),
    # Not one vendor's
    ("age_secret_key", r"AGE-SECRET-KEY-1[A-Z0-9]{58}"),
    ("jwt", rf"ey[JA]{_URL64}{{10,}}=*\.(?:e[wy3]{_URL64}+=*\.{_URL64}*|{_URL64}*(?:\.{_URL64}{{8,}}){{3}})"),
)

_LONG_REPEAT = re.compile(r"\{(?:8|\d{2,})(?:,\d*)?\}.*")
_PLACEHOLDER = re.compile(rb"[xX]{12}|(?i:your[_-]\w*(?:key|token))")
_NAME = re.compile(rb"[a-z]+_[a-z]{1,12}|[a-z]+(?:_[a-z]{1,12}\d{0,4}){4,}")  # It only begins like a token.
_STARTS = (r"\b", "%[0-9A-F]{2}")  # A word's start, or the end of a URL's escape such as `%20`.
_REST_OF_TOKEN = re.compile(rb"(?:\.?[~-]*+\w++)*+(?:=++(?!\w))?")
_ANY_TOKEN = rf"(?:{'|'.join(pattern for _, pattern, *_ in _FORMATS)})[\w.~=-]*"


def is_vendor_token(value: bytes) -> bool:
    """Such a value is reported under its own kind."""
    return bool(compiled(_ANY_TOKEN).fullmatch(value)) and not _NAME.fullmatch(value)


def _locate(data: bytes, start: int, end: int) -> Iterator[Span]:
    if not _PLACEHOLDER.search(data, start, end) and not _NAME.fullmatch(data, start, end):
        rest = _REST_OF_TOKEN.match(data, end)
        yield start, rest.end() if rest else end


def _rule(kind: str, pattern: str, gate: str = "") -> ScanRule:
    # Long counted repeats multiply the states of the automaton that runs all gates.
    gates = gate or tuple(start + _LONG_REPEAT.sub("{4}", pattern) for start in _STARTS)
    return ScanRule("secret", kind, f"(?:{'|'.join(_STARTS)})({pattern})", gates, locate=_locate)


RULES = tuple(_rule(*entry) for entry in _FORMATS)
