# hexfleet's config. ~/.config/hex/config.yaml holds yours, and .hex/config.yaml refines that for one
# project. `hexfleet schema config` lists every key, and `hexfleet doctor` tries them.

# roles:
#   implementer: { model: opus, effort: high }
#   reviewer: { worker: claude, prompt_append: Be strict about error handling. }

# Commands that graphs run by name. The presets tdd and implement-until-green need `test`.
# `sandbox` has the image for attempts in containers, and says how a copy gets its dependencies.
