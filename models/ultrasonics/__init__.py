"""Times of flight (ToF), nominal surfaces and flaws from A-scans, the waveforms of single ultrasonic pulses.

The method follows the ultrasonic CSDI paper, "Evaluating Diffusion Models for the Automation of Ultrasonic
Nondestructive Evaluation Data Analysis", Algorithms 17(4), 167, 2024. Each module states its departures.

A scan is a sequence of lines, each with the same number of positions, and has one A-scan at each position.
In a helical scan a line is one revolution, and the seam is where one line ends and the next begins.
"""
