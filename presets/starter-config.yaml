# hexfleet's config. ~/.config/hex/config.yaml holds yours, and .hex/config.yaml refines that for one
# project. `hexfleet schema config` lists every key, and `hexfleet doctor` tries them.

# roles:
#   implementer: { model: opus, effort: high }
#   reviewer: { worker: claude, prompt_append: Be strict about error handling. }

# For attempts in containers:
# sandbox:
#   image: my-toolchain:1
#   setup: [npm, ci]
#   setup_inputs: [package-lock.json]

# Commands that graphs run by name. The presets tdd and implement-until-green need `test`.
