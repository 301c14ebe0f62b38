"""An inference-only port of the GLIP-T and GLIP-L detectors (Li et al., 2022), for Microsoft's checkpoints."""
