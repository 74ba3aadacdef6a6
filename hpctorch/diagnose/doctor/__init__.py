"""What does this torch really load, and which variables does this network need?"""
