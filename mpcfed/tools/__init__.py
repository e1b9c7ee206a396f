"""The auditor's tools: the audit of journals, and the evidence for the protocol's claims."""
