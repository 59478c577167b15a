"""How much does a detector keep under noise, blur and weather?"""
