"""Did a model get worse?"""
