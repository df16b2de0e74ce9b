"""Model-free policies: evolved (MLP, controller, AttentionAgent) and V-trace (FTW, relational)."""

# Importing a settings module registers its policy kind.
import epls.policies.attention.settings
import epls.policies.controller.settings
import epls.policies.ftw.settings
import epls.policies.mlp.settings
import epls.policies.relational.settings  # noqa: F401
