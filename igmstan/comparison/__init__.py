"""Which model, group or hypothesis?"""
