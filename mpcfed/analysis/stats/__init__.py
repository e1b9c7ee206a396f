"""The description of the pooled table, which `mpcfed stats` prints."""
