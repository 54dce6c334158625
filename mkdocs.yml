site_name: drqv2
site_description: Continuous control from pixels, in JAX
theme:
  name: readthedocs
  highlightjs: false  # So that the site needs no network.
strict: true
exclude_docs: "*.py*"
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
hooks:
  - docs/list_agents.py
nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/install.md
      - guides/training.md
      - guides/evaluating.md
      - guides/doctor.md
      - guides/resuming.md
      - guides/sweeps.md
      - guides/plotting.md
      - guides/generalization.md
      - guides/callbacks.md
      - guides/export.md
      - guides/sharing.md
      - guides/wandb.md
      - guides/custom-agent.md
      - guides/encoders.md
      - guides/sampling.md
      - guides/custom-environment.md
      - guides/simulators.md
      - guides/robot.md
      - guides/skills.md
      - guides/datasets.md
      - guides/other-datasets.md
      - guides/offline.md
      - guides/profiling.md
      - guides/cpu.md
      - guides/gpu.md
      - guides/seeds.md
      - guides/device.md
      - guides/actors.md
      - guides/reverb.md
      - guides/tf-data.md
  - Agents:
      - agents/index.md
  - Results:
      - results.md
      - speed.md
      - storage.md
  - Reference:
      - reference/settings.md
      - reference/api.md
      - reference/formats.md
      - reference/glossary.md
      - architecture.md
